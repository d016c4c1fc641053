// How blocks and threads divide a slice. Its tiles go to the blocks in turn, and a block's threads
// go through a tile in batches. A vector's position within its tile is called its place.

#ifndef TRUESUM_KERNELS_PROTOCOL_TILE_H_
#define TRUESUM_KERNELS_PROTOCOL_TILE_H_

#include "kernels/protocol/adder.h"
#include "kernels/protocol/cursor.h"

namespace truesum {

template <class Format>
TRUESUM_INLINE auto* InputAt(const Job& job, int distance) {
  return static_cast<const typename Format::Element*>(job.shares[distance].input);
}
template <class Format>
TRUESUM_INLINE auto* OutputAt(const Job& job, int distance) {
  return static_cast<typename Format::Element*>(job.shares[distance].output);
}

// Returns whether this rank has an output to write.
template <class Format>
TRUESUM_INLINE bool Receives(const Job& job) {
  return !Format::kGeneral || job.receives;
}

struct Tile {
  int64_t first_vector;
  uint32_t places;  // A tile outside the slice has none.
};

// Returns the part of the tile at vector `first` of the slice that lies before vector `end`.
TRUESUM_INLINE Tile TileBetween(int64_t first, int64_t end, const Job& job) {
  const int64_t left = end - first;
  if (left <= 0) return {0, 0};
  return {first, left < job.tile_vectors ? static_cast<uint32_t>(left) : job.tile_vectors};
}

// Does the same for the block's n-th tile.
TRUESUM_INLINE Tile TileUpTo(int64_t end, const Job& job, const Block& block, int32_t n) {
  if (n < 0) return {0, 0};
  return TileBetween((int64_t{n} * block.blocks + block.index) * job.tile_vectors, end, job);
}

TRUESUM_INLINE Tile TileOf(const Job& job, const Block& block, int32_t n) {
  return TileUpTo(job.slice_vectors, job, block, n);
}

// Returns the part of that tile whose vectors are whole in every slice.
TRUESUM_INLINE Tile WholePartOf(const Job& job, const Block& block, int32_t n) {
  return TileUpTo(job.whole_vectors, job, block, n);
}

// Returns the block's one tile in a call by mail. Whatever fits the mailboxes also fits 32 bits.
TRUESUM_INLINE Tile MailTileOf(const Job& job, const Block& block) {
  const uint32_t first = job.tile_vectors * block.index;
  const uint32_t left = static_cast<uint32_t>(job.slice_vectors) - first;
  return {first, left < job.tile_vectors ? left : job.tile_vectors};
}

TRUESUM_INLINE int32_t TilesOf(const Job& job, const Block& block) {
  return job.steps - (block.index < job.blocks_in_last_step ? 0 : 1);
}

// A batch is the places that a thread handles at once. They are its rows, and lie a warp apart.
template <class Format, int kWidth, Fit kFit>
struct Batch {
  static constexpr int kRows = BatchRows(kWidth);
  static constexpr bool kWhole = kFit != Fit::kRagged;
  static constexpr bool kShifted = kFit == Fit::kShifted;
  const Job& job;
  Tile tile;
  uint32_t first;
  bool stays_cached = false;

  TRUESUM_INLINE bool Has(int row, int distance = 0) const {
    return (kWhole || first + row * kLockstepThreads < tile.places) &&
           Present<Format, kWidth>(job, distance);
  }
  TRUESUM_INLINE auto Input(int row, int d) const { return In(InputAt<Format>(job, d), row, d); }
  TRUESUM_INLINE auto Output(int row, int d) const { return In(OutputAt<Format>(job, d), row, d); }
  TRUESUM_INLINE void Write(int row, int distance, const Vector& v) const {
    Store(Output(row, distance), v, job.shares[0].output);
  }

  // Loads vectors[row][d] from the inputs at kCount distances from kFirst on. Absent ranks give -0.
  template <int kFirst, int kCount>
  TRUESUM_INLINE void LoadInputs(Vector (&vectors)[kRows][kWidth]) const {
    TRUESUM_UNROLL
    for (int i = 0; i < kRows * kCount; ++i) {
      const int row = i / kCount;
      const int d = kFirst + i % kCount;
      const Vector v = Fetch(Input(row, d), IdentityWord<Format>(job.type));
      const bool valid = kFit == Fit::kAligned || Present<Format, kWidth>(job, d);
      vectors[row][d] = valid ? v : Repeat(IdentityWord<Format>(job.type));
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

  template <class Element>
  TRUESUM_INLINE Cursor<Element> In(Element* slice, int row, int distance) const {
    Cursor<Element> cursor = At<kFit>(slice, job.shares[distance].elements,
                                      tile.first_vector + first, Has(row, distance));
    // The row is added last, so that it becomes a constant offset in the instruction.
    const int offset = row * kLockstepThreads * kPerVector<Element>;
    cursor.address += offset;
    cursor.stays_cached = stays_cached;
    if (!kWhole) cursor.left -= offset;
    return cursor;
  }
};

// Calls work(fit), where fit.value is how the job's whole vectors fit.
template <class Format, class Work>
TRUESUM_INLINE void WithWholeFit(const Job& job, Work work) {
  if (job.aligned || !kHasShiftedFit<Format>) {
    work(std::integral_constant<Fit, Fit::kAligned>());
  } else if constexpr (kHasShiftedFit<Format>) {
    work(std::integral_constant<Fit, Fit::kShifted>());
  }
}

// Calls work(batch) for each of this thread's batches, from place `first` on, that lies within
// `whole`, the whole part of a tile.
template <class Format, int kWidth, Fit kFit, class Work>
TRUESUM_INLINE void ForEachWholeBatch(const Job& job, const Block& block, const Tile& whole,
                                      Work work, uint32_t first = 0) {
  constexpr int kRows = BatchRows(kWidth);
  const uint32_t lane = block.thread % kLockstepThreads;
  for (uint32_t base = first + (block.thread - lane) * kRows;
       base + kRows * kLockstepThreads <= whole.places; base += kRows * block.threads) {
    work(Batch<Format, kWidth, kFit>{job, whole, base + lane});
  }
}

// Does the same for the other batches of the block's n-th tile.
template <class Format, int kWidth, class Work>
TRUESUM_INLINE void ForEachRaggedBatch(const Job& job, const Block& block, int32_t n, Work work) {
  constexpr int kRows = BatchRows(kWidth);
  const uint32_t lane = block.thread % kLockstepThreads;
  const Tile tile = TileOf(job, block, n);
  const uint32_t whole = WholePartOf(job, block, n).places;
  for (uint32_t base = (block.thread - lane) * kRows; base < tile.places;
       base += kRows * block.threads) {
    if (base + kRows * kLockstepThreads <= whole) continue;
    work(Batch<Format, kWidth, Fit::kRagged>{job, tile, base + lane});
  }
}

// Writes NaN to the block's tiles of an output slice, from its n-th tile on. A call that gives up
// does this, so that no stale data passes for a sum.
template <class Format, class Element>
TRUESUM_RARE void Poison(const Job& job, Block block, int32_t n, Element* slice, int64_t elements) {
  for (Tile tile = TileOf(job, block, n); tile.places != 0; tile = TileOf(job, block, ++n)) {
    for (uint32_t place = block.thread; place < tile.places; place += block.threads) {
      Store(At(slice, elements, tile.first_vector + place), Repeat(NanWord<Format>(job.type)),
            slice);
    }
  }
}

// Does that for the slices at the first so many distances, if this rank has an output.
template <class Format>
TRUESUM_RARE void PoisonOutput(const Job& job, Block block, int32_t n, int slices) {
  for (int d = 0; d < slices && Receives<Format>(job); ++d)
    Poison<Format>(job, block, n, OutputAt<Format>(job, d), job.shares[d].elements);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_TILE_H_
