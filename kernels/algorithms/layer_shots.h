// One shot or two for the all-reduce of a tensor-parallel layer, in which a rank may have several
// addends, and whose sum may be normalised before it leaves the registers. It uses the Lamport
// buffers as lamport.h says, but a block's tile is one run of the output: whole rows, or a share of
// the row that its cluster has.
//
// In one shot a rank sends each addend of the tile to every peer. In two, the tile divides into a
// part for each rank. The part's owner gets its addends, and sends the sums to all, itself too, so
// that any thread can take any of them. Parts are padded, since a block must hear from every peer.
//
// With A addends of S bytes on n ranks, a rank sends (n-1)AS in one shot and (A+1)S(n-1)/n in two.

#ifndef TRUESUM_KERNELS_ALGORITHMS_LAYER_SHOTS_H_
#define TRUESUM_KERNELS_ALGORITHMS_LAYER_SHOTS_H_

#include "kernels/norm/row_norm.h"
#include "kernels/protocol/lamport.h"

namespace truesum {

template <class J, bool kTwoShots>
class LayerTile {
 public:
  static TRUESUM_INLINE void RunSum(const J& job, const Block& block, const Tile& tile) {
    LayerTile shots(job, block, tile);
    shots.SendAddends();
    shots.sync_.ExchangeSignatures();
    if (kTwoShots) shots.ReducePart();
    shots.ForEachOffset(tile.vectors, [&](uint32_t offset) {
      Deliver(job, 0, shots.At(offset), shots.TakeSum(offset));
    });
    if (!shots.Finish()) PoisonSlices(job, block, 0, 1);
  }

  static TRUESUM_INLINE void RunSumAndNorm(const J& job, const Block& block, const Tile& tile) {
    auto rows = NormOf(job, tile);
    LayerTile shots(job, block, tile);
    shots.SendAddends();
    rows.Begin();
    shots.sync_.ExchangeSignatures();
    if (kTwoShots) shots.ReducePart();
    rows.AddResidual([&](uint32_t offset, const auto&) { return shots.TakeSum(offset); });
    rows.Normalise(shots.Finish());
  }

 private:
  static constexpr int kWidth = J::kWidth;
  static constexpr int kEach = J::kEach;

  static TRUESUM_INLINE auto NormOf(const J& job, const Tile& tile) {
    const auto first_chunk = static_cast<uint32_t>(tile.first_vector) / kWarpThreads;
    const uint32_t row_chunks = job.norm.row_chunks();
    const RowTile rows = {first_chunk / row_chunks, static_cast<int>(first_chunk % row_chunks),
                          static_cast<int>(tile.vectors / kWarpThreads), job.cluster_blocks};
    if constexpr (J::kGeneric) {
      return RowNorm<EitherHalf, false>({job.ItsType()}, job.norm, job.slices[0].output, rows);
    } else {
      return RowNorm<decltype(job.ItsFormat()), true>({}, job.norm, job.slices[0].output, rows);
    }
  }

  TRUESUM_INLINE LayerTile(const J& job, const Block& block, const Tile& tile)
      : job_(job),
        block_(block),
        first_vector_(static_cast<uint32_t>(tile.first_vector)),
        vectors_(tile.vectors),
        part_(kTwoShots ? (vectors_ + job.Ranks() - 1) / job.Ranks() : vectors_),
        counter_(&ControlAt(job, 0)->counters.rounds[block.index]),
        state_((job.FetchParameters(), BeginCall(job))),
        round_(LoadRelaxed(counter_)),
        reducer_(job, block),
        sync_(job, block, state_, ControlAt(job, 0)) {}

  // Calls work(offset) for each of this thread's vectors among so many.
  template <class Work>
  TRUESUM_INLINE void ForEachOffset(uint32_t vectors, Work work) const {
    TRUESUM_NO_UNROLL
    for (uint32_t offset = block_.thread; offset < vectors; offset += block_.threads) work(offset);
  }

  // Returns where, in the tile, the part begins that the rank at this distance sums.
  TRUESUM_INLINE uint32_t PartOf(int distance) const {
    const int rank = job_.rank + distance;
    return kTwoShots ? (rank < job_.Ranks() ? rank : rank - job_.Ranks()) * part_ : 0;
  }

  TRUESUM_INLINE Position<kLoosestAlignment<J>, uint32_t> At(uint32_t offset,
                                                             int addend = 0) const {
    return {first_vector_ + offset, offset < vectors_,
            /*stays_cached=*/true,  /*equal_slices=*/true,
            /*warps_further=*/0,    addend};
  }

  // Returns the slot, in the scratch at distance `at`, for an addend from its distance `from`.
  TRUESUM_INLINE Vector* AddendSlot(int at, int from, int addend, uint32_t offset) const {
    return InLamportSet(job_, block_, at, round_ % 2,
                        from * job_.slot_vectors + addend * part_ + offset);
  }
  TRUESUM_INLINE Vector* SumSlot(int at, uint32_t offset) const {
    return InLamportSet(job_, block_, at, kSetOfSums, offset);
  }

  TRUESUM_INLINE void SendAddends() const {
    ForEachOffset(part_, [&](uint32_t offset) {
      job_.ForEachAddendGroup([&](int first) {
        Vector addends[kEach][kWidth];
        TRUESUM_UNROLL
        for (int n = 0; n < kEach * (kWidth - 1); ++n) {
          const int d = 1 + n / kEach;
          auto at = At(PartOf(d) + offset, first + n % kEach);
          at.wanted &= job_.Present(d) && (kTwoShots || d == 1);
          addends[n % kEach][d] = Fetch(InputAt(job_, 0, at));
        }
        if (!sync_.ok()) return;
        TRUESUM_UNROLL
        for (int k = 0; k < kEach; ++k) {
          job_.ForEachPeer([&](int d) {
            StoreLamport(AddendSlot(d, job_.Ranks() - d, first + k, offset),
                         reducer_.WithoutSentinel(kTwoShots ? addends[k][d] : addends[k][1]));
          });
        }
      });
    });
  }

  // Waits for a group of each peer's addends, and loads them into addends[d * kEach + k]. An absent
  // rank gets the first peer's, since a load behind a branch would wait for those before it.
  TRUESUM_INLINE void Receive(int first, uint32_t offset, Vector (&addends)[kWidth * kEach]) {
    sync_.AwaitAll([&] {
      TRUESUM_UNROLL
      for (int n = kEach; n < kWidth * kEach; ++n) {
        const int from = job_.Present(n / kEach) ? n / kEach : 1;
        addends[n] = LoadLamport(AddendSlot(0, from, first + n % kEach, offset));
      }
      uint32_t missing = 0;
      TRUESUM_UNROLL
      for (int n = kEach; n < kWidth * kEach; ++n)
        missing |= GreatestWord(addends[n]) == kSentinel ? 1U << n / kEach : 0;
      return missing;
    });
  }

  // Returns the sum at this offset of this rank's part. It means nothing if the rank has given up.
  TRUESUM_INLINE Vector Reduce(uint32_t offset) {
    Vector addends[kWidth * kEach] = {};
    const auto own = [&](int k) { return InputAt(job_, 0, At(PartOf(0) + offset, k)); };
    TRUESUM_UNROLL
    for (int k = 0; k < kEach; ++k) addends[k] = Fetch(own(k));
    job_.ForEachAddendGroup([&](int first) { Receive(first, offset, addends); });
    if (!sync_.ok()) return reducer_.Nan();
    if (vectors_ <= static_cast<uint32_t>(block_.threads))
      LetNextKernelStart(job_.releases_next_kernel);

    if constexpr (J::kGeneric) {
      return reducer_.ReduceSeveral(own(0), AddendSlot(0, 0, 0, offset), part_);
    } else {
      TRUESUM_UNROLL
      for (int n = kEach; n < kWidth * kEach; ++n) {
        if (!job_.Present(n / kEach)) addends[n] = reducer_.Identity();
      }
      return reducer_.Reduce(addends, job_.Ranks());
    }
  }

  TRUESUM_INLINE void EmptyAddendSlots(uint32_t offset) const {
    job_.ForEachAddend([&](int k) {
      job_.ForEachPeer(
          [&](int d) { StoreLamport(AddendSlot(0, d, k, offset), Repeat(kSentinel)); });
    });
  }

  // Sums this rank's part, and sends that to all ranks.
  TRUESUM_INLINE void ReducePart() {
    ForEachOffset(part_, [&](uint32_t offset) {
      const Vector sum = Reduce(offset);
      const uint32_t in_tile = PartOf(0) + offset;
      if (sync_.ok() && in_tile < vectors_) {
        job_.ForEachPeer([&](int d) { StoreLamport(SumSlot(d, in_tile), sum); });
        StoreLamport(SumSlot(0, in_tile), sum);
      }
      EmptyAddendSlots(offset);
    });
  }

  // A sum is never the sentinel, since its only NaN is another one.
  TRUESUM_INLINE Vector ReceiveSum(uint32_t offset) {
    Vector sum = reducer_.Nan();
    sync_.AwaitAll([&] {
      sum = LoadLamport(SumSlot(0, offset));
      if (GreatestWord(sum) != kSentinel) return 0U;
      return 1U << (offset / part_ + job_.Ranks() - job_.rank) % job_.Ranks();
    });
    StoreLamport(SumSlot(0, offset), Repeat(kSentinel));
    return sum;
  }

  // Returns the sum at this offset of the tile, and empties the slots that it came from.
  TRUESUM_INLINE Vector TakeSum(uint32_t offset) {
    if constexpr (kTwoShots) return ReceiveSum(offset);
    const Vector sum = Reduce(offset);
    EmptyAddendSlots(offset);
    return sum;
  }

  // Ends the round and returns true, unless one of the block's threads has given up.
  TRUESUM_INLINE bool Finish() {
    const bool finished = sync_.Finish(counter_, round_ + 1);
    LetNextKernelStart(finished && job_.releases_next_kernel);
    return finished;
  }

  const J& job_;
  const Block block_;
  const uint32_t first_vector_;
  const uint32_t vectors_;
  const uint32_t part_;  // With one shot, a rank's part is the whole tile.
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t round_;
  const Reducer<J> reducer_;
  PeerSync sync_;
};

// A short call spends its time fetching instructions, so each case has code of its own.
template <class J>
struct LayerShots {
  static TRUESUM_INLINE void Run(const J& job) {
    job.two_shots ? RunWith<LayerTile<J, true>>(job) : RunWith<LayerTile<J, false>>(job);
  }

  template <class Shots>
  static TRUESUM_INLINE void RunWith(const J& job) {
    const Block block = Block::Mine();
    const Tile tile = LamportTileOf(job, block);
    job.norm.columns != 0 ? Shots::RunSumAndNorm(job, block, tile)
                          : Shots::RunSum(job, block, tile);
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_LAYER_SHOTS_H_
