// How blocks and threads divide a slice. Its tiles go to the blocks in turn, and a block's threads
// go through a tile in batches. An offset counts vectors from the start of a tile.

#ifndef TRUESUM_KERNELS_PROTOCOL_TILE_H_
#define TRUESUM_KERNELS_PROTOCOL_TILE_H_

#include "kernels/protocol/reducer.h"
#include "kernels/protocol/tensors.h"

namespace truesum {

struct Tile {
  int64_t first_vector;
  uint32_t vectors;  // A tile outside the slice has none.
};

// Returns the part of the block's n-th tile that lies before vector `end` of the slice.
TRUESUM_INLINE Tile TileUpTo(int64_t end, const Job& job, const Block& block, int32_t n) {
  const int64_t first = (int64_t{n} * block.blocks + block.index) * job.tile_vectors;
  const int64_t left = end - first;
  if (left <= 0) return {0, 0};
  return {first, left < job.tile_vectors ? static_cast<uint32_t>(left) : job.tile_vectors};
}

TRUESUM_INLINE Tile TileOf(const Job& job, const Block& block, int32_t n) {
  return TileUpTo(job.slice_vectors, job, block, n);
}

// Returns the part of that tile whose vectors are whole in every slice.
template <class J>
TRUESUM_INLINE Tile WholePartOf(const J& job, const Block& block, int32_t n) {
  return TileUpTo(job.WholeVectors(), job, block, n);
}

// Returns the block's one tile in a call through Lamport buffers, in which all fits 32 bits.
TRUESUM_INLINE Tile LamportTileOf(const Job& job, const Block& block) {
  const uint32_t first = job.tile_vectors * block.index;
  const uint32_t left = static_cast<uint32_t>(job.slice_vectors) - first;
  return {first, left < job.tile_vectors ? left : job.tile_vectors};
}

TRUESUM_INLINE int32_t TilesOf(const Job& job, const Block& block) {
  return job.steps - (block.index < job.blocks_in_last_step ? 0 : 1);
}

// A batch is the vectors that a thread handles at once. They are its rows, and lie a warp apart.
template <class J, Alignment kAlignment>
struct Batch {
  static constexpr int kWidth = J::kWidth;
  static constexpr int kEach = J::kEach;
  static constexpr int kRows = J::kBatchRows;
  static constexpr bool kWhole = kAlignment != Alignment::kRagged;
  const J& job;
  Tile tile;
  uint32_t offset;
  bool stays_cached = false;

  TRUESUM_INLINE bool Has(int row, int distance = 0) const {
    return (kWhole || offset + row * kLockstepThreads < tile.vectors) && job.Present(distance);
  }
  TRUESUM_INLINE Position<kAlignment, int64_t> At(int row, int distance, int addend = 0) const {
    return {tile.first_vector + offset, Has(row, distance), stays_cached, false, row, addend};
  }
  TRUESUM_INLINE void Write(int row, int distance, const Vector& v) const {
    Deliver(job, distance, At(row, distance), v);
  }

  // Loads vectors[row][d * kEach + k] from the inputs at kCount distances from kFirst on, and from
  // their addends from `first` on. Absent ranks give `absent`.
  template <int kFirst, int kCount>
  TRUESUM_INLINE void LoadInputs(Vector (&vectors)[kRows][kWidth * kEach], const Vector& absent,
                                 int first = 0) const {
    TRUESUM_UNROLL
    for (int i = 0; i < kRows * kCount * kEach; ++i) {
      const int row = i / (kCount * kEach);
      const int n = kFirst * kEach + i % (kCount * kEach);
      const int d = n / kEach;
      const Vector v = Fetch(InputAt(job, d, At(row, d, first + n % kEach)), absent.words[0]);
      vectors[row][n] = kAlignment == Alignment::kAligned || job.Present(d) ? v : absent;
    }
  }

  // Calls work(row, distance) for each row and each peer.
  template <class Work>
  TRUESUM_INLINE void ForEachPeer(Work work) const {
    TRUESUM_UNROLL
    for (int i = 0; i < kRows * (kWidth - 1); ++i) {
      if (Has(i % kRows, 1 + i / kRows)) work(i % kRows, 1 + i / kRows);
    }
  }
};

// Calls work(alignment), where alignment.value is that of the job's whole vectors. The host
// ignores alignment.
template <class J, class Work>
TRUESUM_INLINE void WithAlignment([[maybe_unused]] const J& job, Work work) {
  if constexpr (J::kTakesShifted && kLockstepThreads > 1) {
    if (!job.aligned) return work(std::integral_constant<Alignment, Alignment::kShifted>());
  }
  work(std::integral_constant<Alignment, Alignment::kAligned>());
}

// Calls work(batch) for each of this thread's batches, from offset `first` on, that lies within
// `whole`, the whole part of a tile.
template <Alignment kAlignment, class J, class Work>
TRUESUM_INLINE void ForEachWholeBatch(const J& job, const Block& block, const Tile& whole,
                                      Work work, uint32_t first = 0) {
  constexpr int kRows = J::kBatchRows;
  const uint32_t lane = block.thread % kLockstepThreads;
  for (uint32_t base = first + (block.thread - lane) * kRows;
       base + kRows * kLockstepThreads <= whole.vectors; base += kRows * block.threads) {
    work(Batch<J, kAlignment>{job, whole, base + lane});
  }
}

// Does the same for the other batches of the block's n-th tile.
template <class J, class Work>
TRUESUM_INLINE void ForEachRaggedBatch(const J& job, const Block& block, int32_t n, Work work) {
  if constexpr (J::kMayBeRagged) {
    constexpr int kRows = J::kBatchRows;
    const uint32_t lane = block.thread % kLockstepThreads;
    const Tile tile = TileOf(job, block, n);
    const uint32_t whole = WholePartOf(job, block, n).vectors;
    for (uint32_t base = (block.thread - lane) * kRows; base < tile.vectors;
         base += kRows * block.threads) {
      if (base + kRows * kLockstepThreads <= whole) continue;
      work(Batch<J, Alignment::kRagged>{job, tile, base + lane});
    }
  }
}

// Calls work(batch) for this thread's batch of a warp's vectors from `first` on.
template <class J, class Work>
TRUESUM_INLINE void WithBatchAt(const J& job, int64_t first, uint32_t lane, Work work) {
  constexpr uint32_t kVectors = J::kBatchRows * kLockstepThreads;
  if constexpr (J::kMayBeRagged) {
    if (__builtin_expect(first + kVectors > job.WholeVectors(), 0)) {
      const int64_t left = job.slice_vectors - first;
      const Tile tile = {first, left < kVectors ? static_cast<uint32_t>(left) : kVectors};
      return work(Batch<J, Alignment::kRagged>{job, tile, lane});
    }
  }
  WithAlignment(job, [&](auto alignment) {
    work(Batch<J, decltype(alignment)::value>{job, {first, kVectors}, lane});
  });
}

// Writes NaN to the block's tiles of an output slice, from its n-th tile on. A call that gives up
// does this, so that no stale data passes for a sum.
TRUESUM_RARE void Poison(const Job& job, Block block, int32_t n, int64_t begin, int64_t bytes) {
  for (Tile tile = TileOf(job, block, n); tile.vectors != 0; tile = TileOf(job, block, ++n)) {
    for (uint32_t offset = block.thread; offset < tile.vectors; offset += block.threads) {
      const int64_t at = (tile.first_vector + offset) * kVectorBytes;
      if (at < bytes) StoreResult(job.sum(), begin + at, Repeat(NanWord(job.operation.type)));
    }
  }
}

// Does that for the slices at the first so many distances, if this rank has an output.
TRUESUM_RARE void PoisonSlices(const Job& job, Block block, int32_t n, int slices) {
  for (int d = 0; d < slices && job.receives; ++d)
    Poison(job, block, n, job.slices[d].output - job.operands.output, job.slices[d].bytes);
}

TRUESUM_RARE void PoisonWholeOutput(const Job& job, Block block) {
  for (int64_t begin = 0; begin < job.operands.bytes; begin += job.slice_vectors * kVectorBytes)
    Poison(job, block, 0, begin, job.operands.bytes - begin);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_TILE_H_
