// The planner chooses a team's route, its blocks and its scratch, and each call's algorithm. It is
// a pure function of facts that all ranks share, so they all choose alike without talking.

#ifndef TRUESUM_PLUGIN_PLAN_PLANNER_H_
#define TRUESUM_PLUGIN_PLAN_PLANNER_H_

#include <cstdint>
#include <optional>

#include "kernels/network/network_job.h"
#include "kernels/protocol/variants.h"
#include "plugin/base/settings.h"
#include "plugin/plan/call.h"
#include "plugin/plan/rails.h"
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
  kCompact,
  kFusedNorm,
};
inline constexpr const char* kAlgorithmNames[] = {
    "copy",       "one_shot", "two_shot", "pipeline",  "direct",  "atomic_native",
    "atomic_cas", "exchange", "chunked",  "node_sums", "compact", "fused_norm"};
inline const char* Name(Algorithm value) { return kAlgorithmNames[static_cast<int>(value)]; }
inline constexpr const char* kTierNames[] = {"specialised", "generic"};

// What all ranks of a team know of it once they have met.
struct TeamFacts {
  int ranks = 1;
  int nodes = 1;
  int most_ranks_on_a_gpu = 0;  // 0 on the host.
  int multiprocessors = 0;      // Of the smallest GPU.
  int64_t max_blocks = kUnset;  // The lowest of the ranks' settings, as is the next.
  int64_t block_limit = kUnset;
  Capability capability = Capability::kNoAtomics;
  bool clusters = false;  // Whether every rank's kernels can run in clusters of blocks.
  Status peer_veto;       // A rank's objection to peer memory.
  Status host_veto;
  std::optional<LinkKind> peer_level;  // The lowest among the ranks.
  bool over_pcie = false;              // Whether some two of the GPUs have no NVLink.
  int64_t staging_bytes = 0;           // This is set for a team that is one node of a larger one.
  bool staging_elsewhere = false;  // In peer memory, that team needs no staging buffer of its own.
  bool several_addends = false;    // Whether a rank may have those in a call.
  SharedSettings settings;
};

// The largest inputs, in bytes a rank, for the algorithms that suit small messages.
struct Thresholds {
  int64_t one_shot_all_reduce;  // On the network route, this is the single exchange.
  int64_t one_shot_reduce_scatter;
  int64_t two_shot;
  // Up to these, buffers that peers can reach are treated as ordinary ones: by a call that would
  // write to the peers' buffers, and by one that would only read them.
  int64_t indirect_writes;
  int64_t indirect_reads;
  int64_t read_all;  // On such buffers, each rank of an all-reduce out of place reads all inputs.
};

// How one call is carried out. `kernel` and `push` apply inside a node.
struct Choice {
  Algorithm algorithm;
  int blocks;
  Kernel kernel = Kernel::kPipeline;
  PushMode push = PushMode::kStore;
  bool reads_all = false;
  Tier tier = Tier::kGeneric;  // Inside a node, this is known once ChooseVariant has seen the job.
  Layer layer = {};
};

// The network route's scratch is its NetworkState, two halves with the first three parts each,
// and the room for overflow.
struct NetworkScratch {
  int64_t outgoing_bytes = 0;
  int64_t incoming_bytes = 0;
  int64_t sums_bytes = 0;
  int64_t overflow_bytes = 0;  // This is 0 if no rows are coded.
  int64_t staging_bytes = 0;   // This lies apart, where the node's other ranks reach it.
  int64_t slice_vectors = 0;   // No slice of a piece has more.
  // These are what the busiest rank has, as Rails gives them.
  int ranks = 0;
  int nodes = 0;
  int clients = 0;
  int addend_rows = 0;
  int largest_node = 0;

  int64_t half_bytes() const { return outgoing_bytes + incoming_bytes + sums_bytes; }
  int64_t bytes() const {
    return int64_t{sizeof(NetworkState)} + 2 * half_bytes() + overflow_bytes;
  }
  RowLayout RowOf(RowKind kind, Type type, int64_t vectors, int least_bits = 0) const {
    return {kind, InfoOf(type).element_bytes, std::max(CodedBits(type, largest_node), least_bits),
            static_cast<uint32_t>(vectors)};
  }
  // The longest distance between such rows at which all of a step's fit.
  int64_t LongestStride(RowKind kind) const;
  // The longest slice that one step moves in such rows. It is 0 if not even one coded run fits.
  int64_t SliceVectors(RowKind kind, Type type, int least_bits = 0) const;
  // The room that the overflow of one piece may need, in either direction.
  int64_t OverflowBytes(const RowLayout& row) const;
};

// All that is decided once for a team.
struct Plan {
  Route route;
  int blocks;
  Thresholds thresholds = {};
  Layout layout = {};  // Of the scratch inside a node.
  NetworkScratch network = {};
  int cluster_blocks = 1;  // No cluster has more.
  int ranks_on_a_gpu = 0;
  bool spares_root = false;  // See Reduction.

  bool on_network() const { return network.ranks > 0; }
  bool adds_atomically() const {
    return route == Route::kPeerNativeAtomics || route == Route::kPeerCasAtomics;
  }

  // `shared_buffers` says that every rank can reach the call's buffers on all the others.
  Choice Choose(const Call& call, bool shared_buffers) const;
};

Plan PlanPeerRoute(const TeamFacts& team);
Plan PlanHostRoute(const TeamFacts& team);

// Gives a plan for one of those two routes these thresholds, unless settings or scratch forbid it.
void SetThresholds(const Thresholds& wanted, const SharedSettings& settings, Plan* plan);

// Returns the quickest row of the kernels' table that suits the job. This alone depends on a rank's
// own pointers, which is safe because all rows work together.
uint8_t ChooseVariant(const Job& job);

// The most that the network route's scratch takes, together with its staging memory.
constexpr int64_t kNetworkScratchBytes = int64_t{56} << 20;

// A `frugal` plan is slower, and needs so little scratch that a nearly full GPU has room for it.
// Rows are coded only if their overflow has a way to go.
Plan PlanNetworkRoute(const TeamFacts& team, const Rails& rails, bool frugal, bool may_overflow);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_PLANNER_H_
