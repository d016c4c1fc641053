// Two shots, for a medium all-reduce. Ranks send their addends to each slice's owner, and the owner
// sends the sum back, both through Lamport buffers. That takes two latencies. With S bytes on n
// ranks, a rank sends 2S(n-1)/n.

#ifndef TRUESUM_KERNELS_ALGORITHMS_TWO_SHOT_H_
#define TRUESUM_KERNELS_ALGORITHMS_TWO_SHOT_H_

#include "kernels/protocol/lamport.h"

namespace truesum {

template <class J>
struct TwoShot {
  static TRUESUM_INLINE void Run(const J& job) {
    WithLamportBuffers<Spread::kDivide>(job, [](auto&& buffers) {
      buffers.SendAddends();
      buffers.Reduce(Block::Mine().thread, [&](uint32_t offset, const Vector& sum) {
        buffers.Send(buffers.kSums, offset, [&](int) { return sum; });
        buffers.template Write<0, 1>(offset, [&](int) { return sum; });
      });
      buffers.ForEachOffset([&](uint32_t offset) {
        Vector sums[J::kWidth];
        if (kLockstepThreads == 1) Fill(sums, 0);  // GCC cannot see that Receive sets them.
        if (!buffers.Receive(buffers.kSums, offset, sums)) return;
        buffers.template Write<1, J::kWidth>(offset, [&](int d) { return sums[d]; });
        buffers.Empty(buffers.kSums, offset);
      });
      buffers.FinishOrPoison();
    });
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_TWO_SHOT_H_
