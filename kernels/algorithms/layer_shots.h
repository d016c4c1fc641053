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

// Writes NaN to the block's tile of the output, and of any new residual.
TRUESUM_RARE void PoisonLayer(const Job& job, Block block) {
  const Tile tile = LamportTileOf(job, block);
  for (char* tensor : {job.operands.output, job.layer.norm.new_residual}) {
    for (uint32_t offset = block.thread; offset < tile.vectors && tensor != nullptr;
         offset += block.threads) {
      Store(At(tensor, job.operands.bytes, (tile.first_vector + offset) * kVectorBytes),
            Repeat(NanWord(job.operation.type)));
    }
  }
}

template <class J, bool kTwoShots>
class LayerShots {
 public:
  static TRUESUM_INLINE void Run(const J& job) {
    const Block block = Block::Mine();
    const Tile tile = LamportTileOf(job, block);
    job.FetchParameters(reinterpret_cast<uintptr_t>(job.layer.norm.weight) |
                        job.layer.cluster_blocks << 1);
    const bool finished = __builtin_expect(job.layer.norm.columns != 0, 1)
                              ? SumAndNormalise(job, block, tile)
                              : Sum(job, block, tile);
    if (finished) ExitEarly();
    if (!finished) PoisonLayer(job, block);
  }

 private:
  static constexpr int kWidth = J::kWidth;
  static constexpr int kEach = J::kEach;
  // A thread has at most one vector. Its addends then load together with the counters, and its
  // slots are emptied last, while nothing waits for that.
  static constexpr bool kOnce = J::kExactFit && kLockstepThreads > 1;

  struct Addends {
    Vector of[kWidth * kEach];  // They go by distance.
  };

  static TRUESUM_INLINE bool Sum(const J& job, const Block& block, const Tile& tile) {
    LayerShots shots(job, block, tile);
    shots.SendAddends();
    shots.sync_.ExchangeSignatures();
    if (kTwoShots) shots.ReducePart();
    shots.ForEachOffset(tile.vectors, [&](uint32_t offset) {
      Deliver(job, 0, shots.At(offset), shots.TakeSum(offset));
    });
    return shots.Finish();
  }

  // A thread that gives up goes on with NaN, since its cluster waits for it.
  static TRUESUM_INLINE bool SumAndNormalise(const J& job, const Block& block, const Tile& tile) {
    auto rows = NormOf(job, tile);
    LayerShots shots(job, block, tile);
    rows.Begin();
    shots.SendAddends();
    shots.sync_.ExchangeSignatures();
    if (kTwoShots) shots.ReducePart();
    rows.AddResidual([&](uint32_t offset, const auto&) { return shots.TakeSum(offset); });
    rows.Normalise();
    return shots.Finish();
  }

  static TRUESUM_INLINE auto NormOf(const J& job, const Tile& tile) {
    const Norm& norm = job.layer.norm;
    const int chunk = static_cast<int>(tile.first_vector) / kWarpThreads;
    const int row = norm.RowOf(chunk);
    const RowTile rows = {row * norm.row_bytes(), chunk - row * norm.row_chunks(),
                          static_cast<int>(tile.vectors / kWarpThreads), job.layer.cluster_blocks};
    // Holding a chunk among others would take a second copy of the sum's code.
    using Shape = NormShape<!J::kGeneric, J::kExactFit || kTwoShots ? 1 : 0, !J::kExactFit>;
    if constexpr (J::kGeneric) {
      return RowNorm<EitherHalf, Shape>({job.ItsType()}, norm, job.slices[0].output, rows);
    } else {
      return RowNorm<decltype(job.ItsFormat()), Shape>({}, norm, job.slices[0].output, rows);
    }
  }

  TRUESUM_INLINE LayerShots(const J& job, const Block& block, const Tile& tile)
      : job_(job),
        block_(block),
        first_vector_(static_cast<uint32_t>(tile.first_vector)),
        vectors_(tile.vectors),
        part_(kTwoShots ? (vectors_ + job.Ranks() - 1) / job.Ranks() : vectors_),
        counter_(&ControlAt(job, 0)->counters.rounds[block.index]),
        state_(BeginCall(job)),
        round_(LoadRelaxed(counter_)),
        first_(kOnce ? LoadAddends<0>(block.thread, 0) : Addends{}),
        reducer_(job, block),
        sync_(job, block, state_, ControlAt(job, 0)) {}

  // Calls work(offset) for each of this thread's vectors among so many.
  template <class Work>
  TRUESUM_INLINE void ForEachOffset(uint32_t vectors, Work work) const {
    TRUESUM_NO_UNROLL
    for (uint32_t offset = block_.thread; offset < vectors; offset = job_.After(offset, block_))
      work(offset);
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
    const uint32_t within = from * job_.slot_vectors + addend * part_;
    if (at == 0) return InLamportSet(job_, block_, 0, round_ % 2, offset) + within;
    return InLamportSet(job_, block_, at, round_ % 2, within + offset);
  }
  TRUESUM_INLINE Vector* SumSlot(int at, uint32_t offset) const {
    return InLamportSet(job_, block_, at, kSetOfSums, offset);
  }

  // Loads a group of this rank's addends for the parts from distance kFirst on. With one shot, all
  // ranks have the same part, which goes to distance 0.
  template <int kFirst, int kEnd = kTwoShots ? kWidth : 1>
  TRUESUM_INLINE Addends LoadAddends(uint32_t offset, int first) const {
    Addends addends = {};
    TRUESUM_UNROLL
    for (int n = kFirst * kEach; n < kEnd * kEach; ++n) {
      auto at = At(PartOf(n / kEach) + offset, first + n % kEach);
      at.wanted &= offset < part_ && job_.Present(n / kEach);
      addends.of[n] = Fetch(InputAt(job_, 0, at));
    }
    return addends;
  }

  TRUESUM_INLINE void SendAddends() const {
    ForEachOffset(part_, [&](uint32_t offset) {
      job_.ForEachAddendGroup([&](int first) {
        const Addends addends = kOnce ? first_ : LoadAddends<kTwoShots ? 1 : 0>(offset, first);
        if (!sync_.ok()) return;
        TRUESUM_UNROLL
        for (int k = 0; k < kEach; ++k) {
          job_.ForEachPeer([&](int d) {
            StoreLamport(AddendSlot(d, job_.Ranks() - d, first + k, offset),
                         reducer_.WithoutSentinel(addends.of[(kTwoShots ? d : 0) * kEach + k]));
          });
        }
      });
    });
  }

  // Returns the sum at this offset of this rank's part, or NaN if the rank has given up.
  TRUESUM_INLINE Vector Reduce(uint32_t offset) {
    const Addends own = kOnce || J::kGeneric ? first_ : LoadAddends<0, 1>(offset, 0);
    Vector addends[kWidth * kEach];
    if (kLockstepThreads == 1) Fill(addends, 0);  // GCC cannot see that Receive sets them.
    TRUESUM_UNROLL
    for (int k = 0; k < kEach; ++k) addends[k] = own.of[k];
    job_.ForEachAddendGroup([&](int first) {
      sync_.Receive</*kImpatient=*/false>(
          job_, AddendSlot(0, 0, first, offset), addends, [] { return 0U; }, part_);
    });
    if (!sync_.ok()) return reducer_.Nan();
    if (job_.OnePass(vectors_, block_)) LetNextKernelStart(job_.releases_next_kernel);

    if constexpr (J::kGeneric) {
      return reducer_.ReduceSeveral(InputAt(job_, 0, At(PartOf(0) + offset)),
                                    AddendSlot(0, 0, 0, offset), part_);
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
    // Otherwise, while one rank is missing, idle threads would report all who owe them a sum.
    sync_.Sync();
  }

  // A sum is never the sentinel, since its only NaN is another one.
  TRUESUM_INLINE Vector ReceiveSum(uint32_t offset) {
    Vector sum = reducer_.Nan();
    sync_.ReceiveOne(SumSlot(0, offset), &sum,
                     [&] { return (offset / part_ + job_.Ranks() - job_.rank) % job_.Ranks(); });
    StoreLamport(SumSlot(0, offset), Repeat(kSentinel));
    return sum;
  }

  // Returns the sum at this offset of the tile, and empties the slots that it came from.
  TRUESUM_INLINE Vector TakeSum(uint32_t offset) {
    if constexpr (kTwoShots) return ReceiveSum(offset);
    const Vector sum = Reduce(offset);
    if (!kOnce) EmptyAddendSlots(offset);
    return sum;
  }

  // Ends the round and returns true, unless one of the block's threads has given up.
  TRUESUM_INLINE bool Finish() {
    if (kOnce && !kTwoShots)
      ForEachOffset(part_, [&](uint32_t offset) { EmptyAddendSlots(offset); });
    const bool finished = sync_.Finish(counter_, round_ + 1);
    LetNextKernelStart(!J::kExactFit && finished && job_.releases_next_kernel);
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
  const Addends first_;
  const Reducer<J> reducer_;
  PeerSync sync_;
};

template <class J>
using LayerOneShot = LayerShots<J, false>;
template <class J>
using LayerTwoShot = LayerShots<J, true>;

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_LAYER_SHOTS_H_
