// A job is one rank's part in one collective inside a node, in the form that the kernels take.

#ifndef TRUESUM_KERNELS_PROTOCOL_JOB_H_
#define TRUESUM_KERNELS_PROTOCOL_JOB_H_

#include "kernels/norm/norm_job.h"
#include "kernels/protocol/scratch.h"
#include "kernels/protocol/shape.h"
#include "kernels/sum/sum.h"

namespace truesum {

enum class Kernel : uint8_t {
  kOneShot,
  kTwoShot,
  kPipeline,
  kDirect,
  kLayerOneShot,
  kLayerTwoShot,
  kHostLamport  // No job asks for this. It runs those of one or two shots in host memory.
};
constexpr int kPeerKernelCount = static_cast<int>(Kernel::kHostLamport);
constexpr int kKernelCount = kPeerKernelCount + 1;
constexpr bool IsLayer(Kernel kernel) {
  return kernel == Kernel::kLayerOneShot || kernel == Kernel::kLayerTwoShot;
}

// How the pipeline hands a rank's addends to their owner. The other kernels ignore it. A team
// whose other calls add atomically needs kStoreAndClear, which leaves the staging buffer as they
// expect it.
enum class PushMode : uint8_t { kStore, kNativeAtomic, kCasAtomic, kStoreAndClear };

// What this rank needs for the rank at one distance: that rank's scratch, and the slice that it
// owns in this rank's tensors. The direct kernel has this rank's slice in that rank's tensors.
struct PeerSlice {
  char* scratch;
  const char* input;
  char* output;  // It is equally far from a 16-byte boundary at every distance.
  int64_t bytes;
};

// Ranks on one GPU need all their blocks resident. Multiprocessors come in pairs, so clusters of
// two always find room. Larger ones do if two blocks fit a multiprocessor, and so have at most
// this.
constexpr int kLargeClustersBlockThreads = kBlockThreads / 2;

// What only a layer's kernels read.
struct Layer {
  Norm norm = {};          // If there is one, its rows are whole chunks.
  int cluster_blocks = 1;  // So many blocks share a row.
};

// Each cache line of a kernel's parameters that a small call reads adds about 0.1 microseconds. So
// what those calls need comes first, and the two halves of the Sum lie apart.
struct Job {
  Operation operation;
  uint8_t ranks;
  PushMode push;
  bool gathers;               // See Shape.
  bool receives;              // If not, this rank has no output.
  bool aligned;               // All inputs and outputs are on 16-byte boundaries.
  bool full_batches;          // Every slice is a whole number of a warp's batches.
  bool writes_to_peers;       // Only a direct call does, if it divides an all-reduce.
  bool releases_next_kernel;  // The stream's next kernel may start before the results are written.
  uint32_t tile_vectors;      // A block takes this much of a slice at a time.
  uint32_t slot_vectors;
  int64_t slice_vectors;  // The longest slice has this many, counting an incomplete last one.
  int64_t whole_vectors;  // This many lie wholly within every slice.
  Signature signature;
  // These go by distance. Past the last rank they repeat the first.
  PeerSlice slices[kMaxPeerRanks];
  Operands operands;
  StatusPage* status_page;
  int32_t steps;  // No block has more tiles than this.
  int blocks_in_last_step;
  int blocks;
  int block_threads;
  int group_blocks;  // Of each group of this many, one block stays to wait for a late peer.
  Kernel kernel;
  uint8_t variant;  // This is a row of variants.h that suits the job.
  uint8_t rank;
  uint8_t idle_distance;  // The rank there, if there is one, owns no slice of the pipeline's.
  bool sums_travel;       // Whether any peer gathers the sums of this rank's slice.
  bool discards;          // Whether the pipeline spares the cache the writing back of its slots.
  bool mixes_stages;      // Whether it may begin a stage of a step before it ends the one before.
  Layer layer;
  Vector* staging[kMaxPeerRanks];  // They go by distance.
  char* inbox;  // This rank's scratch. If that is host memory, slices[0] has the other Control.

  constexpr Sum sum() const { return {operation, operands}; }
  void SetSum(const Sum& sum) {
    operation = sum;
    operands = sum;
    receives = sum.output != nullptr;
  }
  constexpr bool in_host_memory() const { return inbox != slices[0].scratch; }
  constexpr bool uses_lamport() const {
    return kernel == Kernel::kOneShot || kernel == Kernel::kTwoShot || IsLayer(kernel);
  }
  constexpr Kernel kernel_to_run() const {
    return in_host_memory() && uses_lamport() ? Kernel::kHostLamport : kernel;
  }
};
static_assert(offsetof(Job, slices) == 64);

// A team as one rank sees it. The arrays go by rank.
struct Peers {
  int rank;
  Layout layout;
  StatusPage* status_page;
  char* scratch[kMaxPeerRanks];
  char* large_staging[kMaxPeerRanks];  // They are null until the team has them.
  char* control;                       // If the scratch is host memory, this is the other Control.
};

// A call, with all that the planner has chosen for it.
struct Reduction {
  Sum sum;
  Shape shape;
  Kernel kernel;
  PushMode push = PushMode::kStore;
  bool large_staging = false;
  bool reads_all = false;  // In a direct all-reduce out of place, each rank sums its whole output.
  // A reduce's pipeline sends the root no more than the output. So the root owns no slice, or if it
  // has only one peer, all.
  bool spares_root = false;
  bool releases_next_kernel = true;
  int max_blocks = kMaxBlocks;
  Signature signature = {};
  Layer layer = {};
  // The direct kernel needs the other ranks' tensors too. These go by rank.
  const char* peer_inputs[kMaxPeerRanks] = {};
  char* peer_outputs[kMaxPeerRanks] = {};
};

// Returns the vectors of a slice, when so many owners divide an output. The slices begin on cache
// lines, if the tensors do.
template <class Size>
constexpr Size DividedVectors(Size bytes, int owners) {
  const Size line_of_each = Size{8} * kVectorBytes * owners;
  return (bytes + line_of_each - 1) / line_of_each * 8;
}

// Returns the vectors of a tile of one or two shots. Small tiles on many blocks finish soonest.
constexpr int64_t LamportTileFor(int64_t vectors, int blocks, int64_t room = INT64_MAX) {
  constexpr int64_t kMinTileVectors = 64;
  const int64_t share = RoundUp(DivideUp(vectors, blocks), kWarpThreads);
  const int64_t tile = share > kMinTileVectors ? share : kMinTileVectors;
  return tile < room ? tile : room;
}

// Returns the vectors of the longest tile that a slot of a Lamport buffer holds, in whole cache
// lines.
int64_t LamportTileRoom(const Layout& layout, int addends_per_rank);

// Returns the size of the longest slice that the Lamport buffers hold. In one shot, a slice is a
// whole output.
int64_t LamportBytes(const Layout& layout);

// Returns the vectors of a layer's tile, for an output of so many on at most so many
// blocks.
int64_t LayerTileFor(int64_t vectors, const Layer& layer, int blocks);

// The division of work depends only on what all ranks share, and never on a pointer. One or two
// shots must fit the Lamport buffers of the blocks that they may use, and a direct call must have
// no root. In peer memory, only the pipeline and a layer's kernels take several addends a rank. A
// slot must hold a vector of each. The caller then chooses the variant.
Job MakeJob(const Peers& peers, const Reduction& reduction);

// Returns a job that has only the ranks' scratch, their small staging buffers and the status page.
Job SyncJob(const Peers& peers);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_JOB_H_
