// How an algorithm reaches the sum's tensors: by a slice's distance, and a position in that slice.

#ifndef TRUESUM_KERNELS_PROTOCOL_TENSORS_H_
#define TRUESUM_KERNELS_PROTOCOL_TENSORS_H_

#include "kernels/protocol/kernel_job.h"

namespace truesum {

// Whatever fits a Lamport buffer can use a 32-bit Index.
template <Alignment kAlignment, class Index>
struct Position {
  Index vector;
  bool wanted = true;         // If not, it counts as past the end.
  bool stays_cached = false;  // See Cursor.
  bool equal_slices = false;  // This lets the slices share the check of their bounds.
  int warps_further = 0;      // Being added last, this becomes a constant in the instruction.
  int addend = 0;             // In the input, it lies in this one of the rank's addends.
};

template <class J, Alignment kAlignment, class Index>
TRUESUM_INLINE auto CursorAt(const J& job, const void* slice, int distance,
                             const Position<kAlignment, Index>& at) {
  const int further = at.warps_further * kLockstepThreads * kVectorBytes;
  auto cursor = At<typename J::Unit>(slice, job.slices[at.equal_slices ? 0 : distance].bytes,
                                     static_cast<Index>(at.vector * kVectorBytes));
  const int32_t left =
      kAlignment == Alignment::kRagged ? cursor.bytes_left - further : kVectorBytes;
  return decltype(cursor){cursor.address + further, at.wanted ? left : 0, job.slices[0].output,
                          kAlignment, at.stays_cached};
}

template <class J, class Where>
TRUESUM_INLINE auto InputAt(const J& job, int distance, const Where& at) {
  return CursorAt(job, job.slices[distance].input + at.addend * job.operands.stride_bytes, distance,
                  at);
}

template <class J, class Where>
TRUESUM_INLINE auto OutputAt(const J& job, int distance, const Where& at) {
  return CursorAt(job, job.slices[distance].output, distance, at);
}

// Stores a finished vector. This rank must have an output.
template <class J, class Where>
TRUESUM_INLINE void Deliver(const J& job, int distance, const Where& at, const Vector& v) {
  Store(OutputAt(job, distance, at), v);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_TENSORS_H_
