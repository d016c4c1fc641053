// Adds the residual to a block's tile of a sum, and normalises its rows. The fused kernel and the
// separate one both use this, so they give the same bits.
//
// The order in which a row's squares are added depends only on its length. A thread adds those of
// its vector in turn, a tree adds a chunk's 32 vectors, and lane i of a second tree takes the
// chunks i, i + 32 and so on. The blocks of a cluster may share one row.

#ifndef TRUESUM_KERNELS_NORM_ROW_NORM_H_
#define TRUESUM_KERNELS_NORM_ROW_NORM_H_

#include "kernels/machine/warps.h"
#include "kernels/norm/elementwise.h"
#include "kernels/norm/norm_job.h"
#include "kernels/sum/cursor.h"

namespace truesum {

// A tile is either whole rows, or an equal share of the one row that its cluster has.
struct RowTile {
  int64_t first_row_bytes;  // Its first row lies so far into the tensors.
  int first_chunk;          // Within that row.
  int chunks;
  int cluster_blocks;
};

// This is like AnyFormat, for the types that have a norm.
struct EitherHalf {
  template <class Work>
  TRUESUM_INLINE auto operator()(Work work) const {
    return type == Type::kBf16 ? work(FormatOf<Type::kBf16>()) : work(FormatOf<Type::kFp16>());
  }
  Type type;
};

// What a kernel knows of its tiles. A warp holds its first kHeld chunks in registers. Only with
// kMayHaveMore are there others, which wait in the output for their row's factor.
template <bool kAlignedTensors, int kHeldChunks, bool kMoreChunks>
struct NormShape {
  static constexpr bool kAligned = kAlignedTensors;
  static constexpr int kHeld = kLockstepThreads > 1 ? kHeldChunks : 0;
  static constexpr bool kMayHaveMore = kMoreChunks || kHeld == 0;
};

// Every thread of the block calls each of the steps up to Normalise, in the order given here.
template <class WithItsFormat, class Shape>
class RowNorm {
 public:
  // Where a vector lies.
  struct Place {
    int row_chunk;  // The row's first, counting from that of the tile's first row.
    int column_bytes;
    int64_t bytes;  // From the start of a tensor.
  };

  // This touches no tensor, and so may come before AwaitEarlierKernels.
  TRUESUM_INLINE RowNorm(WithItsFormat format, const Norm& norm, char* output, const RowTile& tile)
      : format_(format),
        norm_(norm),
        output_(output),
        tile_(tile),
        block_(Block::Mine()),
        squares_(tile.cluster_blocks, norm.row_chunks()) {
    if (Shape::kHeld != 1) return;
    const Place place = PlaceOf(block_.Warp(), OwnLane());
    place_ = {static_cast<int>(ComputedNow(place.row_chunk)),
              static_cast<int>(ComputedNow(place.column_bytes)), place.bytes};
  }

  // Starts to load what the held chunks need, so that it comes while the sum does.
  TRUESUM_INLINE void Begin() {
    ForEachHeld([&](int i, int chunk) {
      held_[i] = Read(norm_.residual, HeldPlace(chunk));
      if (Shape::kHeld == 1) weight_ = Weight(place_);
    });
  }

  // sum_at(offset, place) gives the vector that lies so many into the tile, if all rows are whole
  // chunks. It is also asked for the vectors that pad a short chunk, and must give zeros there.
  template <class SumAt>
  TRUESUM_INLINE void AddResidual(SumAt sum_at) {
    squares_.AwaitCluster();
    Vector sums[kSlots];
    ForEachHeld([&](int i, int chunk) {
      sums[i] = sum_at(chunk * kWarpThreads + OwnLane(), HeldPlace(chunk));
    });
    ForEachHeld([&](int i, int chunk) {
      PostSquares(chunk,
                  [&](int) { return Keep(HeldPlace(chunk), held_[i] = Added(sums[i], held_[i])); });
    });
    ForEachOther([&](int chunk) {
      PostSquares(chunk, [&](int lane) {
        const Place place = PlaceOf(chunk, lane);
        const Vector residual = Read(norm_.residual, place);
        const Vector h = Added(sum_at(chunk * kWarpThreads + lane, place), residual);
        Write(output_, place, h);
        return Keep(place, h);
      });
    });
  }

  TRUESUM_INLINE void Normalise() const {
    squares_.AwaitAll();
    ForEachHeld([&](int i, int chunk) {
      const Place place = HeldPlace(chunk);
      const Vector weight = Shape::kHeld == 1 ? weight_ : Weight(place);
      Write(output_, place, Scaled(held_[i], FactorOf(place.row_chunk), weight));
    });
    ForEachOther([&](int chunk) {
      const float factor = FactorOf(PlaceOf(chunk, 0).row_chunk);
      ForEachLane([&](int lane) {
        const Place place = PlaceOf(chunk, lane);
        Write(output_, place, Scaled(Read(output_, place), factor, Weight(place)));
      });
    });
  }

  // Gives -0, which changes no sum, if there is no such tensor.
  TRUESUM_INLINE Vector Read(const char* tensor, const Place& place) const {
    return ReadAt(tensor, place.bytes, place);
  }

 private:
  static constexpr int kSlots = Shape::kHeld > 0 ? Shape::kHeld : 1;
  static constexpr uint32_t kNegativeZeros = FormatOf<Type::kBf16>::kIdentityWord;

  TRUESUM_INLINE int OwnLane() const { return block_.thread & (kLockstepThreads - 1); }

  // Calls work(i, chunk) for the i-th chunk that this warp holds.
  template <class Work>
  TRUESUM_INLINE void ForEachHeld(Work work) const {
    TRUESUM_UNROLL
    for (int i = 0; i < Shape::kHeld; ++i) {
      const int chunk = block_.Warp() + i * block_.Warps();
      if (chunk < tile_.chunks) work(i, chunk);
    }
  }

  template <class Work>
  TRUESUM_INLINE void ForEachOther([[maybe_unused]] Work work) const {
    if constexpr (Shape::kMayHaveMore) {
      TRUESUM_NO_UNROLL
      for (int chunk = block_.Warp() + Shape::kHeld * block_.Warps(); chunk < tile_.chunks;
           chunk += block_.Warps()) {
        work(chunk);
      }
    }
  }

  // Posts the sum of the squares of h_at(lane).
  template <class HAt>
  TRUESUM_INLINE void PostSquares(int chunk, HAt h_at) const {
    squares_.Post(tile_.first_chunk + chunk,
                  SumOverLanes([&](int lane) { return SquaresOf(h_at(lane)); }));
  }

  TRUESUM_INLINE Vector Keep(const Place& place, const Vector& h) const {
    if (norm_.new_residual != nullptr) Write(norm_.new_residual, place, h);
    return h;
  }

  TRUESUM_INLINE Place PlaceOf(int chunk, int lane) const {
    const int row = norm_.RowOf(tile_.first_chunk + chunk);
    const int row_chunk = row * norm_.row_chunks();
    const int column_bytes =
        ((tile_.first_chunk + chunk - row_chunk) * kWarpThreads + lane) * kVectorBytes;
    return {row_chunk, column_bytes,
            tile_.first_row_bytes + (row * norm_.row_bytes() + column_bytes)};
  }
  TRUESUM_INLINE Place HeldPlace(int chunk) const {
    return Shape::kHeld == 1 ? place_ : PlaceOf(chunk, OwnLane());
  }

  TRUESUM_INLINE Cursor<uint16_t> CursorAt(const char* tensor, int64_t offset,
                                           const Place& place) const {
    // The tensor may be null.
    auto* address = reinterpret_cast<char*>(  // NOLINT(performance-no-int-to-ptr)
        reinterpret_cast<uintptr_t>(tensor) + offset);
    return {address, norm_.row_bytes() - place.column_bytes, address,
            Shape::kAligned ? Alignment::kAligned : Alignment::kRagged, /*stays_cached=*/true};
  }

  TRUESUM_INLINE Vector ReadAt(const char* tensor, int64_t offset, const Place& place) const {
    if (!Shape::kAligned && tensor == nullptr) return Repeat(kNegativeZeros);
    auto from = CursorAt(tensor, offset, place);
    if (tensor == nullptr) from.bytes_left = 0;
    return Fetch(from, kNegativeZeros);
  }
  TRUESUM_INLINE Vector Weight(const Place& place) const {
    return ReadAt(norm_.weight, place.column_bytes, place);
  }

  TRUESUM_INLINE void Write(char* tensor, const Place& place, const Vector& v) const {
    const auto to = CursorAt(tensor, place.bytes, place);
    if (to.bytes_left > 0) Shape::kAligned ? StoreCached(to.address, v) : Store(to, v);
  }

  TRUESUM_INLINE Vector Added(const Vector& a, const Vector& b) const {
    return format_([&](auto format) { return AddElements<decltype(format)>(a, b); });
  }
  TRUESUM_INLINE Vector Scaled(const Vector& h, float factor, const Vector& weight) const {
    return format_([&](auto format) {
      using Format = decltype(format);
      const auto times_factor = [&](float x, float) { return MultiplyNearest(x, factor); };
      return MultiplyElements<Format>(InFloats<Format>(h, h, times_factor), weight);
    });
  }

  TRUESUM_INLINE float SquaresOf(const Vector& v) const {
    return format_([&](auto format) {
      float sum = 0;
      TRUESUM_UNROLL
      for (int i = 0; i < kPerVector<uint16_t>; ++i) {
        const float value = FloatAt<decltype(format)>(v, i);
        sum = FmaNearest(value, value, sum);
      }
      return sum;
    });
  }

  TRUESUM_INLINE float FactorOf(int row_chunk) const {
    const int chunks = norm_.row_chunks();
    const float squares = SumOverLanes([&](int lane) {
      float sum = 0;
      TRUESUM_NO_UNROLL
      for (int i = lane; i < chunks; i += kWarpThreads)
        sum = AddNearest(sum, squares_[row_chunk + i]);
      return sum;
    });
    return ReciprocalRootNearest(FmaNearest(squares, norm_.reciprocal_columns, norm_.epsilon));
  }

  const WithItsFormat format_;
  const Norm& norm_;
  char* const output_;
  const RowTile tile_;
  const Block block_;
  const SharedFloats<kMaxTileChunks> squares_;
  // A warp that holds just one chunk has these ready when the sum comes.
  Place place_ = {};
  Vector weight_ = {};
  Vector held_[kSlots] = {};  // These are the residual at first, and then its sum with the input.
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_ROW_NORM_H_
