// The planner chooses a team's route, its blocks and its scratch, and each call's algorithm. It is
// a pure function of facts that all ranks share, so they all choose alike without talking.

#ifndef TRUESUM_PLUGIN_PLAN_PLANNER_H_
#define TRUESUM_PLUGIN_PLAN_PLANNER_H_

#include <cstdint>
#include <optional>

#include "kernels/protocol/job.h"
#include "plugin/base/settings.h"
#include "plugin/plan/call.h"
#include "plugin/plan/support.h"

namespace truesum {

enum class Algorithm : uint8_t {
  kCopy,
  kOneShot,
  kTwoShot,
  kPipeline,
  kDirect,
  kAtomicNative,
  kAtomicCas,
  kExchange,
  kChunked,
  kNodeSums,
};
inline constexpr const char* kAlgorithmNames[] = {
    "copy",          "one_shot",   "two_shot", "pipeline", "direct",
    "atomic_native", "atomic_cas", "exchange", "chunked",  "node_sums"};
inline const char* Name(Algorithm value) { return kAlgorithmNames[static_cast<int>(value)]; }

// What all ranks of a team know of it once they have met.
struct TeamFacts {
  int ranks = 1;
  int nodes = 1;
  int most_ranks_on_a_gpu = 0;  // 0 on the host.
  int multiprocessors = 0;      // Of the smallest GPU.
  int64_t max_blocks = kUnset;  // The lowest of the ranks' settings, as is the next.
  int64_t block_limit = kUnset;
  Capability capability = Capability::kNoAtomics;
  Status peer_veto;  // A rank's objection to peer memory.
  Status host_veto;
  std::optional<LinkKind> peer_level;  // The lowest among the ranks.
  bool over_pcie = false;              // Whether some two of the GPUs have no NVLink.
  SharedSettings settings;
};

// The largest inputs, in bytes a rank, for the algorithms that suit small messages.
struct Thresholds {
  int64_t one_shot_all_reduce;  // On the network route, this is the single exchange.
  int64_t one_shot_reduce_scatter;
  int64_t two_shot;
  int64_t indirect;  // Up to here, buffers that peers can reach are treated as ordinary ones.
};

// How one call is carried out. `kernel` and `deposit` apply inside a node.
struct Choice {
  Algorithm algorithm;
  int blocks;
  Kernel kernel = Kernel::kPipeline;
  Deposit deposit = Deposit::kStore;
};

// On the network route, slices in scratch begin at multiples of so many elements.
constexpr int64_t kSliceAlignment = 64;

// All that is decided once for a team.
struct Plan {
  Route route;
  int blocks;
  Thresholds thresholds = {};
  Layout layout = {};          // Of the scratch inside a node.
  int64_t slice_bytes = 0;     // The longest slice that the network route moves in one step.
  int64_t scratch_bytes = 0;   // Of the network route.
  int64_t scalars_offset = 0;  // That scratch ends in a float for each rank's scalar.

  bool on_network() const { return route == Route::kNetworkExact || route == Route::kNetworkFp32; }

  // `shared_buffers` says that every rank can reach the call's buffers on all the others.
  Choice Choose(const Call& call, bool shared_buffers) const;
};

Plan PlanPeerRoute(const TeamFacts& team);
Plan PlanHostRoute(const TeamFacts& team);

// Gives a plan for one of those two routes these thresholds, unless settings or scratch forbid it.
void SetThresholds(const Thresholds& wanted, const SharedSettings& settings, Plan* plan);

// A `frugal` plan is slower, and needs so little scratch that a nearly full GPU has room for it.
Plan PlanNetworkRoute(const TeamFacts& team, bool frugal);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_PLANNER_H_
