// One shot and two shots through the Lamport buffers of host_slots.h.
//
// With S bytes of input on n ranks, a rank writes S twice over, or S(n-1)/n in a reduce-scatter.
// It reads (n-1)S in one shot, 2S(n-1)/n in two, and S(n-1)/n in a reduce-scatter. A slot has
// a tile of each of a rank's addends.

#ifndef TRUESUM_KERNELS_ALGORITHMS_HOST_LAMPORT_H_
#define TRUESUM_KERNELS_ALGORITHMS_HOST_LAMPORT_H_

#include "kernels/protocol/host_slots.h"
#include "kernels/protocol/tile.h"

namespace truesum {

template <class J>
class HostLamport {
 public:
  static TRUESUM_INLINE void Run(const J& job) { HostLamport(job).Shoot(); }

 private:
  static constexpr int kWidth = J::kWidth;

  TRUESUM_INLINE explicit HostLamport(const J& job)
      : job_(job),
        block_(Block::Mine()),
        workers_(block_.Workers().Workers()),
        tile_(LamportTileOf(job, block_)),
        two_shots_(job.kernel == Kernel::kTwoShot),
        broadcast_(job.gathers && !two_shots_),
        counter_(&ControlAt(job, 0)->counters.rounds[block_.index]),
        state_(BeginCall(job)),
        round_(LoadRelaxed(counter_)),
        reducer_(job, block_),
        sync_(job, block_, state_, job.Inbox()) {}

  TRUESUM_INLINE void Shoot() {
    sync_.PostSignature();
    reducer_.Post(sync_);
    ForEachOffset([&](uint32_t offset) { PostAddends(offset); });
    const Block sweepers = block_.Workers().LastWarp();
    if (sweepers.HasThisThread() && sync_.ok()) {
      Slots().EmptyOldSet(sweepers, OfAddend(job_.AddendsPerRank() - 1, tile_.vectors),
                          job_.gathers, !broadcast_);
    }
    sync_.CompareSignatures();
    reducer_.Await(sync_);
    ForEachOffset([&](uint32_t offset) { Reduce(offset); });
    if (two_shots_) ForEachOffset([&](uint32_t offset) { Gather(offset); });
    reducer_.Finish(sync_.Finish(counter_, round_ + 1));
  }

  // Warps go through the tile whole, so the last one may have vectors past its end.
  template <class Work>
  TRUESUM_INLINE void ForEachOffset(Work work) const {
    if (!workers_.HasThisThread()) return;
    const uint32_t lane = workers_.thread % kLockstepThreads;
    for (uint32_t base = workers_.thread - lane; base < tile_.vectors; base += workers_.threads)
      work(base + lane);
  }

  TRUESUM_INLINE void Post(int slot, uint32_t offset, const Vector& v) const {
    if (sync_.ok()) StoreLamport(Slots().At(0, slot, offset), reducer_.WithoutSentinel(v));
  }

  TRUESUM_INLINE void PostAddends(uint32_t offset) const {
    if (offset >= tile_.vectors) return;
    job_.ForEachAddend([&](int k) {
      if (broadcast_) return Post(0, OfAddend(k, offset), Input(0, offset, k));
      Vector addends[kWidth];
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) addends[d] = Input(d, offset, k);
      job_.ForEachPeer([&](int d) { Post(d, OfAddend(k, offset), addends[d]); });
    });
  }

  // Waits for every rank's addend of this number.
  TRUESUM_INLINE void Collect(uint32_t offset, int addend, Vector (&addends)[kWidth]) {
    Fill(addends, reducer_.Identity().words[0]);
    addends[0] = Input(0, offset, addend);
    Read(/*for_all=*/broadcast_, offset, addends, addend);
  }

  TRUESUM_INLINE Vector SumAt(uint32_t offset) {
    Vector addends[kWidth];
    if constexpr (J::kTakesAnyAddends) {
      Vector all[kMaxPeerRanks];  // The planner sends neither more nor scaled ones this way.
      job_.ForEachAddend([&](int k) {
        Collect(offset, k, addends);
        all[k * job_.ranks] = addends[0];
        job_.ForEachPeer([&](int d) { all[k * job_.ranks + d] = addends[d]; });
      });
      const AddendTable table = {all, kVectorBytes, job_.operands.addends};
      return SumOfAnyType(job_.ItsType(), table, job_.ItsDivisor());
    } else {
      Collect(offset, 0, addends);
      return reducer_.Reduce(addends, job_.ranks);
    }
  }

  TRUESUM_INLINE void Reduce(uint32_t offset) {
    const Vector sum = SumAt(offset);
    if (two_shots_ && offset < tile_.vectors) Post(0, offset, sum);
    Write(0, offset, sum);
  }

  TRUESUM_INLINE void Gather(uint32_t offset) {
    Vector sums[kWidth] = {};
    Read(/*for_all=*/true, offset, sums);
    job_.ForEachPeer([&](int d) { Write(d, offset, sums[d]); });
  }

  // If the rank gives up, the vectors are NaN.
  TRUESUM_INLINE void Read(bool for_all, uint32_t offset, Vector (&vectors)[kWidth],
                           int addend = 0) {
    Slots().Read(sync_, offset < tile_.vectors, for_all, OfAddend(addend, offset), vectors);
    if (!sync_.ok()) job_.ForEachPeer([&](int d) { vectors[d] = reducer_.Nan(); });
  }

  TRUESUM_INLINE Position<Alignment::kRagged, int64_t> At(uint32_t offset) const {
    return {tile_.first_vector + offset, offset < tile_.vectors};
  }
  TRUESUM_INLINE uint32_t OfAddend(int addend, uint32_t offset) const {
    return addend * job_.tile_vectors + offset;
  }
  TRUESUM_INLINE Vector Input(int distance, uint32_t offset, int addend) const {
    auto at = At(offset);
    at.addend = addend;
    return Fetch(InputAt(job_, distance, at));
  }
  TRUESUM_INLINE void Write(int distance, uint32_t offset, const Vector& v) const {
    if (job_.receives) Deliver(job_, distance, At(offset), v);
  }

  TRUESUM_INLINE HostSlots Slots() const { return {job_, block_, round_}; }

  const J& job_;
  const Block block_;
  const Block workers_;  // Of the other two warps, one empties slots and one compares signatures.
  const Tile tile_;
  const bool two_shots_;
  const bool broadcast_;
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t round_;
  Reducer<J> reducer_;
  PeerSync sync_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_HOST_LAMPORT_H_
