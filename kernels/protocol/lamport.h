// What the one-shot and two-shot algorithms share: a block's Lamport buffers, and the first shot.
// An empty slot of such a buffer holds a sentinel NaN. The receiver polls until that is
// overwritten, so the data needs no flag and no fence. Then it empties the slot again.
//
// A block takes one tile of each slice. A thread keeps the same offsets in that tile throughout, so
// the threads need no barrier. Calls, or rounds, alternate between two sets of slots for addends.
// Two suffice: a block sends round r + 2 only after it got round r + 1 from every peer, which sent
// that after it had emptied round r. Sums need one set, as they answer their addends.

#ifndef TRUESUM_KERNELS_PROTOCOL_LAMPORT_H_
#define TRUESUM_KERNELS_PROTOCOL_LAMPORT_H_

#include "kernels/protocol/tile.h"

namespace truesum {

// What a peer gets in the first shot: this rank's whole input, or the peer's own slice of it.
// Slices that divide one output may differ in length.
enum class Spread { kBroadcast, kScatter, kDivide };

// This suits any tile of the job.
template <class J>
constexpr Alignment kLoosestAlignment = J::kMayBeRagged ? Alignment::kRagged : Alignment::kAligned;

constexpr uint32_t kSetOfSums = 2;

// Returns a vector of one of the block's sets of slots, in the scratch at this distance.
template <class J>
TRUESUM_INLINE Vector* InLamportSet(const J& job, const Block& block, int distance, uint32_t set,
                                    uint32_t offset) {
  const uint32_t first = kLamportOffset / sizeof(Vector) +
                         (block.index * kLamportSets + set) * job.Ranks() * job.slot_vectors;
  return reinterpret_cast<Vector*>(job.slices[distance].scratch) + (first + offset);
}

template <class J, Spread kSpread, Alignment kAlignment = kLoosestAlignment<J>>
class LamportBuffers {
 public:
  enum Phase { kAddends, kSums };

  // The order of the members lets the first addends and the counters load together. One shot
  // needs few parameters for that, and fetches the others meanwhile.
  TRUESUM_INLINE LamportBuffers(const J& job, const Block& block, const Tile& tile)
      : job_(job),
        block_(block),
        first_vector_(static_cast<uint32_t>(tile.first_vector)),
        vectors_(tile.vectors),
        counter_(&ControlAt(job, 0)->counters.rounds[block.index]),
        state_(BeginCall(job)),
        round_(LoadRelaxed(counter_)),
        first_(LoadAddends(block.thread)),
        reducer_(job, block),
        sync_(job, block, state_, ControlAt(job, 0)) {
    if (!kDivided) job.FetchParameters();
  }

  // Calls work(offset) for each of this thread's vectors of the block's tile.
  template <class Work>
  TRUESUM_INLINE void ForEachOffset(Work work) const {
    TRUESUM_NO_UNROLL
    for (uint32_t offset = block_.thread; offset < vectors_; offset = job_.After(offset, block_))
      work(offset);
  }

  // Delivers vector_for(d) to the output's slices at the distances from kFirst up to kEnd.
  template <int kFirst, int kEnd, Alignment kKnown = kAlignment, class VectorFor>
  TRUESUM_INLINE void Write(uint32_t offset, VectorFor vector_for) const {
    if (!job_.receives) return;
    // An odd count shifts the inputs of a reduce-scatter, but not its output.
    if constexpr (kKnown == Alignment::kShifted && !kDivided) {
      if (IsAligned(job_.slices[0].output))
        return Write<kFirst, kEnd, Alignment::kAligned>(offset, vector_for);
    }
    TRUESUM_UNROLL
    for (int d = kFirst; d < kEnd; ++d) {
      if (job_.Present(d)) Deliver(job_, d, At<kKnown>(offset), vector_for(d));
    }
  }

  // Sends vector_for(d) to the rank at each distance d.
  template <class VectorFor>
  TRUESUM_INLINE void Send(Phase phase, uint32_t offset, VectorFor vector_for) const {
    if (!sync_.ok()) return;
    job_.ForEachPeer([&](int d) {
      StoreLamport(Slot(d, phase, job_.Ranks() - d, offset),
                   reducer_.WithoutSentinel(vector_for(d)));
    });
  }

  // The first shot sends all of this thread's addends to the peers that need them.
  TRUESUM_INLINE void SendAddends() {
    Addends addends = first_;
    TRUESUM_NO_UNROLL
    for (uint32_t offset = block_.thread; offset < vectors_; addends = LoadAddends(offset)) {
      Send(kAddends, offset, [&](int d) { return addends.of[kBroadcast ? 0 : d]; });
      offset = job_.After(offset, block_);
      if (offset >= vectors_) break;
    }
    reducer_.Post(sync_);
    sync_.ExchangeSignatures();
  }

  // Takes the peers' vectors for one offset, and leaves their slots to be emptied. Returns false
  // instead if the rank gives up, or with kImpatient if they are late.
  template <bool kImpatient = false>
  TRUESUM_INLINE bool Receive(Phase phase, uint32_t offset, Vector (&vectors)[J::kWidth]) {
    sync_.Receive<kImpatient>(job_, Slot(0, phase, 0, offset), vectors,
                              [&] { return reducer_.Poll(sync_); });
    // Unaligned stores are slow in a diverged warp. But one shot waits at length only after a
    // handover, when the threads of a warp may be at different offsets.
    constexpr bool kRejoin = kAlignment != Alignment::kAligned && (kImpatient || kDivided);
    if (kRejoin && (offset | (kLockstepThreads - 1)) < vectors_) sync_.SyncWarp();
    if (!sync_.ok()) return false;
    // After a handover, other blocks' counterparts may not be running yet. A longer tile is still
    // too far from its end.
    if ((kImpatient || kDivided) && job_.OnePass(vectors_, block_))
      LetNextKernelStart(job_.releases_next_kernel);
    return true;
  }

  TRUESUM_INLINE void Empty(Phase phase, uint32_t offset) const {
    job_.ForEachPeer([&](int d) { StoreLamport(Slot(0, phase, d, offset), Repeat(kSentinel)); });
  }

  // Sums the peers' addends with this rank's own, for this thread's offsets from `offset` on, and
  // calls use(offset, sum). Returns the first offset that it left undone.
  template <bool kImpatient = false, class Use>
  TRUESUM_INLINE uint32_t Reduce(uint32_t offset, Use use) {
    TRUESUM_NO_UNROLL
    for (; offset < vectors_; offset = job_.After(offset, block_)) {
      Vector addends[kWidth];
      Read<0, 1>(offset, addends);
      if (!Receive<kImpatient>(kAddends, offset, addends)) break;
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if (!job_.Present(d)) addends[d] = reducer_.Identity();
      }
      use(offset, reducer_.Reduce(addends, job_.Ranks()));
      Empty(kAddends, offset);
    }
    return offset;
  }

  // Ends the round and returns true, unless one of the block's threads has given up.
  TRUESUM_INLINE bool Finish() { return reducer_.Finish(sync_.Finish(counter_, round_ + 1)); }

  // If the rank has given up instead, the block's part of the output becomes NaN.
  TRUESUM_INLINE void FinishOrPoison() {
    if (!Finish()) PoisonSlices(job_, block_, 0, kDivided ? job_.Ranks() : 1);
  }

 private:
  static constexpr int kWidth = J::kWidth;
  static constexpr bool kBroadcast = kSpread == Spread::kBroadcast;
  static constexpr bool kDivided = kSpread == Spread::kDivide;

  struct Addends {
    Vector of[kWidth];
  };

  template <Alignment kKnown>
  TRUESUM_INLINE Position<kKnown, uint32_t> At(uint32_t offset, bool wanted = true) const {
    return {first_vector_ + offset, wanted, /*stays_cached=*/true, /*equal_slices=*/!kDivided};
  }

  // Loads vectors[d] for the distances from kFirst up to kEnd. An unaligned load reads the stand-in
  // for an absent rank, since that costs less than a check.
  template <int kFirst, int kEnd, Alignment kKnown = kAlignment>
  TRUESUM_INLINE void Read(uint32_t offset, Vector* vectors) const {
    if constexpr (kKnown == Alignment::kRagged && J::kTakesShifted && kLockstepThreads > 1) {
      const uint32_t warp_end = (offset | (kLockstepThreads - 1)) + 1;
      const bool warp_is_whole = first_vector_ + (warp_end < vectors_ ? warp_end : vectors_) <=
                                 static_cast<uint32_t>(job_.WholeVectors());
      if (warp_is_whole) return Read<kFirst, kEnd, Alignment::kShifted>(offset, vectors);
    }
    TRUESUM_UNROLL
    for (int d = kFirst; d < kEnd; ++d) {
      const bool wanted = kKnown != Alignment::kAligned || (offset < vectors_ && job_.Present(d));
      vectors[d] = Fetch(InputAt(job_, d, At<kKnown>(offset, wanted)));
    }
  }

  TRUESUM_INLINE Addends LoadAddends(uint32_t offset) const {
    Addends addends = {};
    if (kAlignment == Alignment::kAligned || offset < vectors_)
      Read<kBroadcast ? 0 : 1, kBroadcast ? 1 : kWidth>(offset, addends.of);
    return addends;
  }

  // Returns the slot, in the scratch at distance `at`, for data from that rank's distance `from`.
  TRUESUM_INLINE Vector* Slot(int at, Phase phase, int from, uint32_t offset) const {
    return InLamportSet(job_, block_, at, phase == kSums ? kSetOfSums : round_ % 2,
                        offset + from * job_.slot_vectors);
  }

  const J& job_;
  const Block block_;
  const uint32_t first_vector_;
  const uint32_t vectors_;
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t round_;
  const Addends first_;
  Reducer<J> reducer_;
  PeerSync sync_;
};

// Returns work(buffers), compiled without the checks of bounds and alignment that the block's tile
// does not need. That matters because a short call spends most of its time fetching instructions.
template <Spread kSpread, class J, class Work>
TRUESUM_INLINE auto WithLamportBuffers(const J& job, Work work) {
  if (kSpread == Spread::kDivide) job.FetchParameters();
  const Block block = Block::Mine();
  const Tile tile = LamportTileOf(job, block);
  const auto whole_vectors = static_cast<uint32_t>(job.whole_vectors);
  const bool whole = static_cast<uint32_t>(tile.first_vector) + tile.vectors <= whole_vectors;
  if (!J::kMayBeRagged || __builtin_expect(whole && job.aligned, 1))
    return work(LamportBuffers<J, kSpread, Alignment::kAligned>(job, block, tile));
  if constexpr (J::kTakesShifted && kLockstepThreads > 1) {
    // One shot runs the same code in all its blocks, or they would evict each other's.
    const bool shifted = kSpread == Spread::kDivide
                             ? whole
                             : whole_vectors == static_cast<uint32_t>(job.slice_vectors);
    if (shifted && tile.vectors % kLockstepThreads == 0)
      return work(LamportBuffers<J, kSpread, Alignment::kShifted>(job, block, tile));
  }
  return work(LamportBuffers<J, kSpread>(job, block, tile));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_LAMPORT_H_
