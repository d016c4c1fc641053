// One shot, for small messages. Every rank stores its addends in the Lamport buffers of whoever
// needs them, and then sums what it got. That takes one latency. With S bytes of input on n ranks,
// a rank sends (n-1)S in an all-reduce, where each rank sums everything, and S(n-1)/n in a
// reduce-scatter.
//
// The call spreads over many blocks to finish soonest. But a block that waits for a late peer keeps
// its multiprocessor from any kernel that needs a whole one, as matrix products do. So a long wait
// ends in a handover: in each group of blocks, one stays and takes the tiles of those that leave.

#ifndef TRUESUM_KERNELS_ALGORITHMS_ONE_SHOT_H_
#define TRUESUM_KERNELS_ALGORITHMS_ONE_SHOT_H_

#include "kernels/protocol/lamport.h"

namespace truesum {

template <class J>
struct OneShot {
  static TRUESUM_INLINE void Run(const J& job) {
    uint32_t undone = 0;
    const auto shoot = [&](auto&& buffers) {
      buffers.SendAddends();
      undone = Reduce</*kImpatient=*/true>(buffers, Block::Mine().thread);
      const bool finished = buffers.Finish();
      if (finished) ExitEarly();
      return finished;
    };
    const bool done = job.gathers ? WithLamportBuffers<Spread::kBroadcast>(job, shoot)
                                  : WithLamportBuffers<Spread::kScatter>(job, shoot);
    if (!done) HandOverOrStay(job, undone);
  }

  template <bool kImpatient, class Buffers>
  static TRUESUM_INLINE uint32_t Reduce(Buffers& buffers, uint32_t first_offset) {
    return buffers.template Reduce<kImpatient>(
        first_offset, [&](uint32_t offset, const Vector& sum) {
          buffers.template Write<0, 1>(offset, [&](int) { return sum; });
        });
  }

  // Each block of a group sets its bit in the group's word. The one that finds the word empty
  // stays, and empties it again once its own tile is done. A block that has begun its sums knows
  // that the peers have come, and just finishes them. This is inline although it is rare: calling a
  // function that has barriers slows the whole kernel by up to a fifth.
  static TRUESUM_INLINE void HandOverOrStay(const J& job, uint32_t undone) {
    const Block mine = Block::Mine();
    const int first = mine.index / job.group_blocks * job.group_blocks;
    const uint32_t bit = 1U << (mine.index - first);
    uint32_t* group = &ControlAt(job, 0)->handed_over[first];
    const bool speaks =
        Block::Sync(undone == static_cast<uint32_t>(mine.thread)) && mine.thread == 0;
    if (!Block::Sync(!speaks || SetBits(group, bit) == 0)) return;
    uint32_t others = 0;
    for (int i = -1; i < job.group_blocks; ++i) {
      const bool own = i < 0;
      if (!own && Block::Sync((others >> i & 1) == 0)) continue;
      const Block block = mine.InPlaceOf(own ? mine.index : first + i);
      LamportBuffers<J, Spread::kBroadcast> buffers(job, block, LamportTileOf(job, block));
      Reduce</*kImpatient=*/false>(buffers, own ? undone : block.thread);
      buffers.FinishOrPoison();
      if (own && speaks) others = KeepBits(group, 0) & ~bit;
    }
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_ONE_SHOT_H_
