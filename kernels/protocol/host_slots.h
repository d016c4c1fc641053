// A block's Lamport buffers in shared host memory. Every access crosses the bus, and a read takes
// microseconds. So a rank writes each value once, to its own buffer, and its peers only read it
// there. In a set, slot d has the addends for the rank at distance d, and slot 0 has what all peers
// read: the input of a one-shot all-reduce, or the sums of the second shot.
//
// The writer also empties its own slots. In round r a block knows that its peers have ended round
// r - 2, as it has had their data of round r - 1, and so it empties that round's set. A peer must
// not look there again before a fence has made that visible. Fences are slow, so only every fourth
// round has one, and rounds take turns among eight sets. A peer has then had data from after the
// fence.

#ifndef TRUESUM_KERNELS_PROTOCOL_HOST_SLOTS_H_
#define TRUESUM_KERNELS_PROTOCOL_HOST_SLOTS_H_

#include "kernels/protocol/sync.h"

namespace truesum {

struct HostSlots {
  // Returns an address in the buffer of the rank at distance `at`.
  TRUESUM_INLINE Vector* At(int at, int slot, uint32_t offset, uint32_t rounds_ago = 0) const {
    const uint32_t set = block.index * kHostLamportSets + (round - rounds_ago) % kHostLamportSets;
    char* buffer = at == 0 ? job.inbox : job.slices[at].scratch;
    return reinterpret_cast<Vector*>(buffer + kLamportOffset) +
           ((set * job.ranks + slot) * job.slot_vectors + offset);
  }

  // Waits for what each peer has posted for all, or for this rank. A whole warp calls it.
  template <int kWidth>
  TRUESUM_INLINE void Read(PeerSync& sync, bool wanted, bool for_all, uint32_t offset,
                           Vector (&vectors)[kWidth]) const {
    sync.ReceiveFromHost([&](int d) { return At(d, for_all ? 0 : Opposite(job, d), offset); },
                         wanted, vectors);
  }

  // It also notes what this round fills: so many vectors of the slot for all, or of those of peers.
  TRUESUM_INLINE void EmptyOldSet(const Block& sweepers, uint32_t vectors, bool for_all,
                                  bool of_peers) const {
    constexpr uint32_t kSlotForAll = 1;
    constexpr uint32_t kSlotsOfPeers = 2;
    constexpr uint32_t kVector = 4;
    uint32_t* filled = ControlAt(job, 0)->host_slots_filled[block.index];
    const uint32_t old = LoadRelaxed(filled + (round - 2) % kHostLamportSets);
    const int end = (old & kSlotsOfPeers) != 0 ? job.ranks : 1;
    for (int slot = (old & kSlotForAll) != 0 ? 0 : 1; slot < end; ++slot) {
      for (uint32_t offset = sweepers.thread; offset < old / kVector; offset += sweepers.threads)
        StoreLamport(At(0, slot, offset, /*rounds_ago=*/2), Repeat(kSentinel));
    }
    const uint32_t slots = (for_all ? kSlotForAll : 0) | (of_peers ? kSlotsOfPeers : 0);
    if (sweepers.thread == 0)
      StoreRelaxed(filled + round % kHostLamportSets, vectors * kVector | slots);
    if (round % (kHostLamportSets / 2) == 0) Fence();
  }

  const Job& job;
  Block block;
  uint32_t round;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_HOST_SLOTS_H_
