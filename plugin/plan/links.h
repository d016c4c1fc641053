// Which routes inside a node the links between its GPUs leave open, and which to take. Like the
// planner, this is a pure function of facts that all ranks share.

#ifndef TRUESUM_PLUGIN_PLAN_LINKS_H_
#define TRUESUM_PLUGIN_PLAN_LINKS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "plugin/plan/planner.h"

namespace truesum {

constexpr int kMostNvlinks = 18;

// Where a GPU sits in its machine. Each rank describes its own, since a container may hide the
// others. This and the next two are plain data, since they travel between ranks.
struct GpuTopology {
  char pci_path[192];  // The host bridge, each port below it, and the GPU, with slashes between.
  int numa_node;
  bool amd_cpu;
  bool mig;
  bool knows_nvlinks;
  bool on_nvswitch;
  char nvlink_ends[kMostNvlinks][16];  // The GPUs that its other NVLinks lead to, as in `pci_path`.
};

// What CUDA tells a rank of the way to one peer's memory.
enum class Access : uint8_t { kHidden, kNone, kPlain, kAtomics, kSameMemory };

struct Outlook {
  GpuTopology topology;
  Access access[kMaxPeerRanks];
};

// The outlooks go by rank.
LinkKind LinkBetween(const std::vector<Outlook>& outlooks, int a, int b);

struct Routing {
  std::vector<Topology> candidates;  // In the order in which to try them.
  bool timed = false;                // If both open, the faster is to be taken, and not the first.
  bool over_pcie = false;
  bool atomics = true;
  bool hidden_peers = false;  // Only an attempt can tell whether peer memory works.
  std::string links;          // These three are for people to read.
  std::string closed;         // Why a route is no candidate.
  std::string preference;     // Why the first candidate comes first, if there are two.

  // Whether a failure to open a candidate deserves a warning. That CUDA cannot map the memory of a
  // hidden peer over PCIe only means that the machine has no peer access.
  bool Surprises(const Status& failure) const {
    return !failure.ok() && !(hidden_peers && over_pcie && failure.code == TRUESUM_CUDA_ERROR);
  }
};

// Why these ranks can share no memory, as far as that is known without a look at their links.
Status ObstacleInsideNode(const TeamFacts& team);

Routing ChooseRoutes(const TeamFacts& team, const std::vector<Outlook>& outlooks);

// Joins two reasons, either of which may be empty.
std::string Both(const std::string& first, const std::string& second);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_LINKS_H_
