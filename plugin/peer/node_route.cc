#include "plugin/peer/node_route.h"

#include <memory>

#include "plugin/peer/peer_executor.h"
#include "plugin/peer/trials.h"
#include "plugin/report/last_route.h"

namespace truesum {
namespace {

// Serves a team of one rank. It goes through the arithmetic, so that NaN comes out as on any other
// route.
class CopyExecutor final : public Executor {
 public:
  CopyExecutor(Device& device, const Plan& plan) : device_(device), plan_(plan) {}

  const Plan& plan() const override { return plan_; }

  Status Run(const std::vector<Call>& calls, std::vector<Choice>* choices) override {
    for (const Call& call : calls) {
      const Choice choice = plan_.Choose(call, false);
      choices->push_back(choice);
      const bool only_norm = call.has_norm() && call.addends == 1 && !call.scaled();
      if (!only_norm)
        TRUESUM_TRY(
            device_.Run({LocalJob::Kind::kExact, call.SumOn(0)}, choice.blocks, call.stream));
      if (call.has_norm()) {
        TRUESUM_TRY(device_.Run(call.NormOf(only_norm ? call.send : call.recv),
                                /*releases_next_kernel=*/false, call.stream));
      }
    }
    return {};
  }

 private:
  Device& device_;
  const Plan plan_;
};

Status ConnectBootstrap(Team& team, const Allgather& allgather, Status* obstacle) {
  UnixBootstrap& bootstrap = team.bootstrap();
  const int size = team.size();
  if (size == 1) return bootstrap.Connect(0, 1, 1, obstacle);
  TRUESUM_TRY(Agree(Catching([&] { return bootstrap.Listen(team.membership().id(), team.rank()); }),
                    size, allgather, obstacle));
  if (!obstacle->ok()) return {};
  Status own;
  TRUESUM_TRY(bootstrap.Connect(team.rank(), size, size, &own));
  return Agree(own, size, allgather, obstacle);
}

// A rank can ask only about its own GPU, so the ranks exchange what they have found.
Status SurveyLinks(Team& team, std::vector<Outlook>* outlooks) {
  Outlook mine = {};
  bool alone = true;
  for (int peer = 0; peer < team.size(); ++peer) {
    mine.access[peer] = team.device().AccessTo(team.membership().members()[peer].device);
    alone = alone && mine.access[peer] == Access::kSameMemory;
  }
  if (!alone || team.settings().shared.route == RouteWish::kTimed)
    mine.topology = team.device().FindTopology();
  outlooks->resize(team.size());
  return team.bootstrap().AsAllgather()(&mine, outlooks->data(), sizeof mine);
}

struct Attempts {
  std::vector<std::unique_ptr<PeerExecutor>> open;
  Status failures;  // It names them all, and has the code of the first.
};

Status OpenCandidates(Team& team, const TeamFacts& facts, const Routing& routing,
                      const SharedBuffers& buffers, Attempts* attempts) {
  for (const Topology candidate : routing.candidates) {
    const bool host = candidate == Topology::kHostMemory;
    auto executor = std::make_unique<PeerExecutor>(
        team, host ? PlanHostRoute(facts) : PlanPeerRoute(facts), buffers);
    Status failure;
    TRUESUM_TRY(executor->Open(&failure));
    if (failure.ok()) {
      attempts->open.push_back(std::move(executor));
      if (routing.timed) continue;
      break;
    }
    attempts->failures = {
        attempts->failures.ok() ? failure.code : attempts->failures.code,
        Both(attempts->failures.message, (host ? "host memory: " : "") + failure.message)};
    // Where NVLink is free, host memory would be a poor answer to a full GPU.
    if (failure.code == kOutOfGpuMemory && !routing.over_pcie) break;
  }
  return {};
}

// Whether the user has asked for the other route.
bool Disappoints(RouteWish wish, const Plan& plan) {
  return wish == (plan.layout.in_host_memory ? RouteWish::kPeer : RouteWish::kHost);
}

}  // namespace

Status OpenNodeRoute(Team& team, const Allgather& allgather, const SharedBuffers& buffers,
                     Status* obstacle, int64_t staging_bytes, bool staging_elsewhere) {
  TeamFacts facts = team.membership().facts();
  facts.staging_bytes = staging_bytes;
  facts.staging_elsewhere = staging_elsewhere;
  facts.several_addends = team.settings().takes_several_addends;
  *obstacle = ObstacleInsideNode(facts);
  if (obstacle->ok() && !team.bootstrap().connected())
    TRUESUM_TRY(ConnectBootstrap(team, allgather, obstacle));
  if (!obstacle->ok()) return {};

  const Device::Scope scope(team.device(), true);
  if (team.size() == 1) {
    team.SetExecutor(std::make_unique<CopyExecutor>(team.device(), PlanPeerRoute(facts)));
    return {};
  }
  std::vector<Outlook> outlooks;
  TRUESUM_TRY(SurveyLinks(team, &outlooks));
  const Routing routing = ChooseRoutes(facts, outlooks);
  facts.over_pcie = routing.over_pcie;
  if (!routing.atomics) facts.capability = Capability::kNoAtomics;

  Attempts attempts;
  TRUESUM_TRY(OpenCandidates(team, facts, routing, buffers, &attempts));
  const Status& failures = attempts.failures;
  std::string why = Both(routing.closed, failures.message);
  if (attempts.open.empty()) {
    *obstacle = {failures.ok() ? TRUESUM_UNSUPPORTED : failures.code, why};
    return {};
  }
  if (why.empty()) why = routing.preference;
  Status in_trials;
  if (attempts.open.size() > 1) TRUESUM_TRY(PutFasterFirst(team, &attempts.open, &why, &in_trials));
  attempts.open.resize(1);
  TRUESUM_TRY(attempts.open[0]->Start(obstacle));
  if (!obstacle->ok()) return {};
  const Plan& plan = attempts.open[0]->plan();
  AnnounceRoute(
      team.NameOf(team.rank()), facts, plan,
      why + " (links between pairs of ranks: " + routing.links + ")",
      routing.Surprises(failures) || !in_trials.ok() || Disappoints(facts.settings.route, plan));
  team.SetExecutor(std::move(attempts.open[0]));
  return {};
}

}  // namespace truesum
