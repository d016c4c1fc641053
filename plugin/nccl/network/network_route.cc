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

// Warns where exact sums send much more between nodes than NCCL's ring would.
void WarnOfTraffic(const Team& team) {
  size_t most = 0;
  for (const auto& node : team.membership().nodes())
    most = std::max(most, node.size() * (team.size() - node.size()));
  const double excess = static_cast<double>(most) / (team.size() - 1);
  if (team.rank() != 0 || team.settings().shared.mode != Mode::kExact || excess <= 1) return;
  LogOnce(
      LogLevel::kWarn, 0,
      fmt::format("with several ranks a node, exact sums send {:.2f} times the bytes of NCCL's "
                  "ring between nodes in their reduce-scatter step; TRUESUM_MODE=compact gives the "
                  "same bits in about the bytes of TRUESUM_MODE=fp32, which sends node sums",
                  excess));
}

}  // namespace

Status OpenNetworkRoute(const Library& nccl, const Parent& parent, Team& team,
                        const Bootstrap& bootstrap, const std::string& why, Status* obstacle) {
  const TeamFacts& facts = team.membership().facts();
  const Device::Scope scope(team.device(), true);
  const bool wants_two_levels =
      facts.nodes > 1 && facts.nodes < facts.ranks && facts.settings.route != RouteWish::kNetwork;
  std::unique_ptr<NetworkExecutor> executor;
  const auto prepare = [&](const Rails& rails) -> Status {
    for (const bool frugal : {false, true}) {
      executor.reset();
      executor = std::make_unique<NetworkExecutor>(nccl, team, bootstrap, rails, frugal);
      TRUESUM_TRY(executor->Prepare(frugal ? kFrugalSpareBytes : kSpareBytes, obstacle));
      if (obstacle->ok()) break;
    }
    return {};
  };
  // Little memory is no reason for one level, whose many connections would take more of it.
  std::string why_one_level;
  if (wants_two_levels) {
    TRUESUM_TRY(prepare(Rails(team.membership().nodes())));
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
  WarnOfTraffic(team);
  return {};
}

}  // namespace truesum::nccl
