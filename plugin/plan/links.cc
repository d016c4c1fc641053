#include "plugin/plan/links.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

namespace truesum {
namespace {

std::vector<std::string> PortsOf(const GpuTopology& topology) {
  std::vector<std::string> ports;
  std::istringstream path(topology.pci_path);
  for (std::string port; std::getline(path, port, '/');) ports.push_back(port);
  return ports;
}

bool HasNvlinkTo(const GpuTopology& from, const GpuTopology& to) {
  const std::vector<std::string> ports = PortsOf(to);
  const auto leads_there = [&](const char* end) { return !ports.empty() && ports.back() == end; };
  return (from.on_nvswitch && to.on_nvswitch) ||
         std::any_of(std::begin(from.nvlink_ends), std::end(from.nvlink_ends), leads_there);
}

// Below a switch's upstream port, a GPU's path has one downstream port and the GPU itself.
LinkKind PcieBetween(const GpuTopology& a, const GpuTopology& b) {
  const std::vector<std::string> ours = PortsOf(a);
  const std::vector<std::string> theirs = PortsOf(b);
  const size_t shared =
      std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end()).first - ours.begin();
  if (shared <= 1) return a.numa_node == b.numa_node ? LinkKind::kHostBridge : LinkKind::kSockets;
  return std::max(ours.size(), theirs.size()) - shared <= 2 ? LinkKind::kOneSwitch
                                                            : LinkKind::kSwitches;
}

bool KnowAllNvlinks(const std::vector<Outlook>& outlooks) {
  return std::all_of(outlooks.begin(), outlooks.end(),
                     [](const Outlook& outlook) { return outlook.topology.knows_nvlinks; });
}

// NCCL by default keeps peer access below the host bridge, except for two GPUs on AMD processors.
// Without knowing the NVLinks, that rule might shut out the fastest links there are.
LinkKind DefaultLevel(const TeamFacts& team, const std::vector<Outlook>& outlooks) {
  std::set<std::string> gpus;
  for (const Outlook& outlook : outlooks) gpus.insert(outlook.topology.pci_path);
  const bool overridden =
      team.settings.route == RouteWish::kPeer || team.settings.route == RouteWish::kTimed;
  const bool amd_pair = outlooks[0].topology.amd_cpu && gpus.size() <= 2;
  return overridden || amd_pair || !KnowAllNvlinks(outlooks) ? LinkKind::kSockets
                                                             : LinkKind::kSwitches;
}

bool Unreachable(const std::vector<Outlook>& outlooks, int a, int b) {
  const Access access = outlooks[a].access[b];
  return access == Access::kNone || (access != Access::kSameMemory && outlooks[a].topology.mig);
}

// Looks at every pair of ranks, and returns the first objection to peer memory.
std::string Survey(const TeamFacts& team, const std::vector<Outlook>& outlooks, Routing* routing) {
  const LinkKind level = team.peer_level.value_or(DefaultLevel(team, outlooks));
  std::string objection;
  std::map<LinkKind, int> pairs;
  for (int a = 0; a < team.ranks; ++a) {
    for (int b = a + 1; b < team.ranks; ++b) {
      const LinkKind link = LinkBetween(outlooks, a, b);
      const Access access = std::min(outlooks[a].access[b], outlooks[b].access[a]);
      ++pairs[link];
      routing->over_pcie |= link > LinkKind::kNvlink;
      routing->atomics &= access >= Access::kAtomics;
      routing->hidden_peers |= access == Access::kHidden;
      if (!objection.empty()) continue;
      if (Unreachable(outlooks, a, b) || Unreachable(outlooks, b, a)) {
        objection = fmt::format("the GPUs of ranks {} and {} have no peer access", a, b);
      } else if (link > level) {
        objection = fmt::format("the link of ranks {} and {} is {}, and NCCL_P2P_LEVEL is {}{}", a,
                                b, Name(link), Name(level), team.peer_level ? "" : " by default");
      }
    }
  }
  for (const auto& [link, count] : pairs) {
    routing->links += fmt::format("{}{} {}", routing->links.empty() ? "" : ", ", count, Name(link));
  }
  if (routing->over_pcie && !KnowAllNvlinks(outlooks))
    routing->links += ", and any NVLinks that NVML could not describe";
  return objection;
}

}  // namespace

std::string Both(const std::string& first, const std::string& second) {
  return first + (first.empty() || second.empty() ? "" : "; ") + second;
}

LinkKind LinkBetween(const std::vector<Outlook>& outlooks, int a, int b) {
  const Access access = std::max(outlooks[a].access[b], outlooks[b].access[a]);
  if (access == Access::kSameMemory) return LinkKind::kNone;
  const GpuTopology& ours = outlooks[a].topology;
  const GpuTopology& theirs = outlooks[b].topology;
  // PCIe carries no atomics between GPUs.
  const bool nvlink =
      access == Access::kAtomics || HasNvlinkTo(ours, theirs) || HasNvlinkTo(theirs, ours);
  return nvlink && !ours.mig && !theirs.mig ? LinkKind::kNvlink : PcieBetween(ours, theirs);
}

Status ObstacleInsideNode(const TeamFacts& team) {
  if (team.nodes > 1) return Unsupported("the ranks are on {} nodes", team.nodes);
  if (team.ranks > kMaxPeerRanks) {
    return Unsupported("shared memory serves at most {} ranks", kMaxPeerRanks);
  }
  if (team.ranks == 1) return {};
  if (team.settings.route == RouteWish::kNetwork) return Unsupported("TRUESUM_ROUTE is network");
  if (team.peer_veto.ok() || team.host_veto.ok()) return {};
  return {TRUESUM_UNSUPPORTED, Both(team.peer_veto.message, team.host_veto.message)};
}

Routing ChooseRoutes(const TeamFacts& team, const std::vector<Outlook>& outlooks) {
  Routing routing;
  const std::string objection = Survey(team, outlooks, &routing);
  const std::string against_peer = team.peer_veto.ok() ? objection : team.peer_veto.message;
  routing.closed = Both(against_peer, team.host_veto.message);
  if (against_peer.empty()) routing.candidates.push_back(Topology::kPeerMemory);
  if (team.host_veto.ok()) routing.candidates.push_back(Topology::kHostMemory);
  if (routing.candidates.size() < 2) return routing;

  const RouteWish wish = team.settings.route;
  if (wish == RouteWish::kHost) std::swap(routing.candidates[0], routing.candidates[1]);
  // Exact trials would disturb the staging buffer of atomic sums, which only peer memory has
  // anyway.
  const bool atomic = team.settings.mode == Mode::kAtomic && routing.atomics;
  routing.timed =
      !atomic && (wish == RouteWish::kTimed || (wish == RouteWish::kAuto && routing.over_pcie));
  if (wish == RouteWish::kPeer || wish == RouteWish::kHost) {
    routing.preference = fmt::format("TRUESUM_ROUTE is {}", Name(wish));
  } else if (!routing.timed) {
    routing.preference = "no link is PCIe";
  }
  return routing;
}

}  // namespace truesum
