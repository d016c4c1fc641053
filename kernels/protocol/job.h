// A job is one rank's part in one collective inside a node, in the form that the kernels take.

#ifndef TRUESUM_KERNELS_PROTOCOL_JOB_H_
#define TRUESUM_KERNELS_PROTOCOL_JOB_H_

#include "kernels/arithmetic/types.h"
#include "kernels/protocol/scratch.h"
#include "kernels/protocol/shape.h"

namespace truesum {

enum class Kernel : uint8_t { kOneShot, kTwoShot, kPipeline, kDirect };
constexpr int kKernelCount = static_cast<int>(Kernel::kDirect) + 1;

// How the pipeline hands a rank's addends to their owner. The other kernels ignore it. A team
// whose other calls add atomically needs kStoreAndClear, which leaves the window as they expect it.
// Only the general kernels have that.
enum class Deposit : uint8_t { kStore, kNativeAtomic, kCasAtomic, kStoreAndClear };

// What this rank needs for the rank at one distance: that rank's scratch, and the slice that it
// owns in this rank's buffers. The direct kernel has this rank's slice in that rank's buffers.
struct Share {
  char* scratch;
  const void* input;
  void* output;      // It is equally far from a 16-byte boundary at every distance.
  int64_t elements;  // The general kernels' elements are bytes, here and in Job::count.
};

// Each cache line of a kernel's parameters that a small call reads adds about 0.1 microseconds. So
// what those calls need comes first, and no field may be added before `shares`.
struct Job {
  Type type;
  Deposit deposit;
  Collective collective;
  bool aligned;       // All inputs and outputs are on 16-byte boundaries.
  bool full_batches;  // Every slice is a whole number of a warp's batches.
  uint8_t ranks;
  bool receives;  // If not, this rank writes no output.
  bool scaled;
  uint32_t tile_vectors;  // A block takes this much of a slice at a time.
  uint32_t slot_vectors;
  Divisor divisor;
  int64_t slice_vectors;  // The longest slice has this many, counting an incomplete last one.
  int64_t whole_vectors;  // This many lie wholly within every slice.
  uint32_t scalar_bits;
  bool scalar_in_memory;
  bool writes_to_peers;       // Only a direct call does, if it divides an all-reduce.
  bool releases_next_kernel;  // The stream's next kernel may start before the results are written.
  Signature signature;
  Share shares[kMaxPeerRanks];  // They go by distance. Past the last rank they repeat the first.
  Alarm* alarm;
  void* whole_output;
  int64_t count;
  int32_t steps;  // No block has more tiles than this.
  int blocks_in_last_step;
  int blocks;
  int block_threads;
  int group_blocks;  // Of each group of this many, one block stays to wait for a late peer.
  Kernel kernel;
  Vector* windows[kMaxPeerRanks];  // They go by distance.
  const void* scalar_address;
  char* inbox;  // This rank's scratch. If that is a board, shares[0] has the other Control instead.

  constexpr Scalar scalar() const {
    return {scalar_in_memory ? scalar_address : nullptr, scalar_bits};
  }
  void SetScalar(const Scalar& scalar) {
    scalar_bits = scalar.bits;
    scalar_in_memory = scalar.address != nullptr;
    scalar_address = scalar.address;
  }
  constexpr bool on_boards() const { return inbox != shares[0].scratch; }
  constexpr bool by_mail() const {
    return kernel == Kernel::kOneShot || kernel == Kernel::kTwoShot;
  }
  constexpr Shape shape() const { return {collective, ranks, count}; }
  bool general() const {
    return on_boards() || NeedsGeneralKernels(type, scaled, shape().rooted());
  }
  // These say which of the quicker kernels a GPU may run instead.
  bool tidy() const {
    const bool streams = kernel == Kernel::kPipeline && full_batches && deposit == Deposit::kStore;
    return general() && SuitsTidyKernels() && (by_mail() || streams);
  }
  bool brief() const {
    const bool short_enough = by_mail() ? tile_vectors <= static_cast<uint32_t>(block_threads)
                                        : kernel == Kernel::kDirect && full_batches;
    return HasBriefKernels(type, general()) && SuitsTidyKernels() && (ranks & (ranks - 1)) == 0 &&
           short_enough;
  }
  bool SuitsTidyKernels() const {
    return HasTidyKernels(type, scaled) && ranks <= kMostTidyRanks && !on_boards() && aligned &&
           whole_vectors == slice_vectors;
  }
};
static_assert(offsetof(Job, shares) == 64);

// A team as one rank sees it. The arrays go by rank.
struct Peers {
  int rank;
  Layout layout;
  Alarm* alarm;
  char* scratch[kMaxPeerRanks];
  char* large_windows[kMaxPeerRanks];  // They are null until the team has them.
  char* control;                       // If the scratch is a board, this is the other Control.
};

// A call, with all that the planner has chosen for it.
struct Reduction {
  Kernel kernel;
  Deposit deposit;
  Type type;
  Shape shape;
  bool large_window;
  int max_blocks;
  int divisor;
  Signature signature;
  // These go by rank. Only the direct kernel needs more than this rank's own.
  const void* send[kMaxPeerRanks];
  void* recv[kMaxPeerRanks];
  bool scaled = false;
  Scalar scalar = {};
  bool reads_all = false;  // In a direct all-reduce out of place, each rank sums its whole output.
  bool releases_next_kernel = true;
};

// Returns the size of the longest slice that the mailboxes hold. In one shot, a slice is a whole
// output.
int64_t MailboxBytes(const Layout& layout);

// The division of work depends only on what all ranks share, and never on a pointer. A call by mail
// must fit the mailboxes of the blocks that it may use, and a direct call must have no root.
Job MakeJob(const Peers& peers, const Reduction& reduction);

// Returns a job that has only the ranks' scratch, their small windows and the alarm.
Job LinkJob(const Peers& peers);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_JOB_H_
