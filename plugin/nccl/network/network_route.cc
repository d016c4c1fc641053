#include "plugin/nccl/network/network_route.h"

#include "plugin/base/log.h"
#include "plugin/nccl/network/network_executor.h"
#include "plugin/report/last_route.h"

namespace truesum::nccl {
namespace {

// A rank allocates scratch only if this much stays free. NCCL needs GPU memory for the private
// communicator, and if it lacked that, the sum might fail instead of going to NCCL.
constexpr size_t kSpareBytes = size_t{512} << 20;
constexpr size_t kFrugalSpareBytes = size_t{128} << 20;

// Collective. Leaves the courier null, with a warning, if overflow has no way to go.
Status OpenCourier(Team& team, const Bootstrap& bootstrap, const Rails& rails,
                   std::shared_ptr<Courier>* courier) {
  const std::shared_ptr<Tree> tree = bootstrap.tree_for_data.lock();
  Status obstacle;
  TRUESUM_TRY(Agree(tree != nullptr ? Status{} : Unsupported("it would not be encrypted"),
                    team.size(), bootstrap.allgather, &obstacle));
  if (obstacle.ok()) {
    *courier = std::make_shared<Courier>(team, tree);
    TRUESUM_TRY((*courier)->Open(bootstrap, rails.ClientsOf(team.rank()), &obstacle));
  }
  if (obstacle.ok()) return {};
  courier->reset();
  if (team.rank() != 0) return {};
  LogOnce(LogLevel::kWarn, 0,
          fmt::format("sums between nodes send every rank's addends, up to {} times NCCL's bytes, "
                      "since the overflow of shorter messages has no way to go: {}",
                      rails.largest_node(), obstacle.message));
  return {};
}

}  // namespace

Status OpenNetworkRoute(const Library& nccl, const Parent& parent, Team& team,
                        const Bootstrap& bootstrap, const std::string& why, Status* obstacle) {
  const TeamFacts& facts = team.membership().facts();
  const Device::Scope scope(team.device(), true);
  const bool wants_two_levels =
      facts.nodes > 1 && facts.nodes < facts.ranks && facts.settings.route != RouteWish::kNetwork;
  // Sharing needs the calls in the program's order, and graphs in order with them.
  const bool shares =
      parent.shared != nullptr && parent.config.blocking && parent.config.graph_mixing;
  bool all_share = false;
  TRUESUM_TRY(Vote(shares, team.size(), bootstrap.allgather, &all_share));
  std::shared_ptr<Courier> courier;
  std::unique_ptr<NetworkExecutor> executor;
  const auto prepare = [&](const Rails& rails) -> Status {
    for (const bool frugal : {false, true}) {
      executor.reset();
      executor = std::make_unique<NetworkExecutor>(nccl, team, bootstrap, rails, frugal,
                                                   all_share && !frugal ? parent.shared : nullptr,
                                                   courier);
      TRUESUM_TRY(executor->Prepare(frugal ? kFrugalSpareBytes : kSpareBytes, obstacle));
      if (obstacle->ok()) break;
    }
    return {};
  };
  // Little memory is no reason for one level, whose many connections would take more of it.
  std::string why_one_level;
  if (wants_two_levels) {
    const Rails rails(team.membership().nodes());
    if (RouteOfSums(facts.settings.mode, Capability::kNoAtomics, Topology::kSharedNodes).route ==
        Route::kNetworkExact) {
      TRUESUM_TRY(OpenCourier(team, bootstrap, rails, &courier));
    }
    TRUESUM_TRY(prepare(rails));
    if (obstacle->ok()) TRUESUM_TRY(executor->OpenNode(obstacle));
    if (!obstacle->ok())
      why_one_level = "each rank sends to all, as a node cannot share memory: " + obstacle->message;
  }
  if (!wants_two_levels || !obstacle->ok()) TRUESUM_TRY(prepare(Rails::Flat(team.size())));
  if (obstacle->ok()) TRUESUM_TRY(executor->Connect(parent, obstacle));
  if (!obstacle->ok()) return {};
  AnnounceRoute(team.rank(), facts, executor->plan(), Both(why, why_one_level),
                /*setback=*/ObstacleInsideNode(facts).ok() || !why_one_level.empty());
  team.SetExecutor(std::move(executor));
  return {};
}

}  // namespace truesum::nccl
