// Adds the residual to a block's tile of a sum, and normalises its rows. The fused kernel and the
// separate one both use this, so they give the same bits.
//
// The order in which a row's squares are added depends only on its length. A thread adds those of
// its vector in turn, a tree adds a chunk's 32 vectors, and lane i of a second tree takes the
// chunks i, i + 32 and so on. The blocks of a cluster may share one row. They then post their
// chunks' sums in each other's shared memory, over a sentinel, which needs no fence.

#ifndef TRUESUM_KERNELS_NORM_ROW_NORM_H_
#define TRUESUM_KERNELS_NORM_ROW_NORM_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"
#include "kernels/norm/norm_job.h"
#include "kernels/sum/cursor.h"

namespace truesum {

// A tile is either whole rows, or an equal share of the one row that its cluster has.
struct RowTile {
  int64_t first_row;
  int first_chunk;  // Within that row.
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

// Every thread of the block calls each of the steps, in the order given here.
template <class WithItsFormat, bool kAligned>
class RowNorm {
 public:
  // Where a vector lies in the tensors.
  struct Place {
    int64_t row;
    int column_bytes;
  };

  // This touches no tensor, and so may come before AwaitEarlierKernels.
  TRUESUM_INLINE RowNorm(WithItsFormat format, const Norm& norm, char* output, const RowTile& tile)
      : format_(format),
        norm_(norm),
        output_(output),
        tile_(tile),
        block_(Block::Mine()),
        own_place_(PlaceOf(block_.Warp(), block_.thread % kLockstepThreads)),
        squares_(SharedWords<kMaxTileChunks>()) {
    if (tile.cluster_blocks == 1) return;
    for (int i = block_.thread; i < norm.row_chunks(); i += block_.threads)
      squares_[i] = kNotPosted;
    Block::SyncCluster();
  }

  // Starts to load what this thread's first vector needs, so that it comes while the sum does.
  TRUESUM_INLINE void Begin() {
    if (kLockstepThreads == 1 || block_.Warp() >= tile_.chunks) return;
    own_weight_ = Weight(own_place_);
    own_ = Read(norm_.residual, own_place_);
  }

  // sum_at(offset, place) gives the vector that lies so many into the tile, if all rows are whole
  // chunks. It is also asked for the vectors that pad a short chunk, and must give zeros there.
  template <class SumAt>
  TRUESUM_INLINE void AddResidual(SumAt sum_at) {
    ForEachChunk([&](int chunk, bool own) {
      const float squares = SumOverLanes([&](int lane) {
        const Place place = own ? own_place_ : PlaceOf(chunk, lane);
        const Vector residual = own ? own_ : Read(norm_.residual, place);
        const Vector h = Combine(sum_at(chunk * kWarpThreads + lane, place), residual, AddNearest);
        Write(norm_.new_residual, place, h);
        own ? void(own_ = h) : Write(output_, place, h);
        return SquaresOf(h);
      });
      PostInCluster(squares_ + tile_.first_chunk + chunk, BitsOfFloat(squares),
                    tile_.cluster_blocks);
    });
  }

  // A barrier of the block must come first. Unless the sum is `right`, both outputs become NaN.
  TRUESUM_INLINE void Normalise(bool right) const {
    ForEachChunk([&](int chunk, bool own) {
      const float factor = FactorOf(own ? own_place_.row : PlaceOf(chunk, 0).row);
      ForEachLane([&](int lane) {
        const Place place = own ? own_place_ : PlaceOf(chunk, lane);
        const Vector h = own ? own_ : Read(output_, place);
        const Vector weight = own ? own_weight_ : Weight(place);
        const Vector scaled =
            Combine(h, h, [&](float a, float) { return MultiplyNearest(a, factor); });
        const Vector nan = Repeat(FormatOf<Type::kBf16>::kNanWord);
        if (!right) Write(norm_.new_residual, place, nan);
        Write(output_, place, right ? Combine(scaled, weight, MultiplyNearest) : nan);
      });
    });
  }

  // Gives -0, which changes no sum, if there is no such tensor.
  TRUESUM_INLINE Vector Read(const char* tensor, const Place& place) const {
    auto from = CursorAt(tensor, place);
    if (!kAligned && tensor == nullptr) return Repeat(kNegativeZeros);
    if (tensor == nullptr) from.bytes_left = 0;
    return Fetch(from, kNegativeZeros);
  }

 private:
  static constexpr uint32_t kNotPosted = 0xFFFFFFFF;  // No sum of squares is this NaN.
  static constexpr uint32_t kNegativeZeros = FormatOf<Type::kBf16>::kIdentityWord;

  // A warp's first chunk is its `own`, and stays in registers. The others wait in the output.
  template <class Work>
  TRUESUM_INLINE void ForEachChunk(Work work) const {
    TRUESUM_NO_UNROLL
    for (int chunk = block_.Warp(); chunk < tile_.chunks; chunk += block_.Warps())
      work(chunk, kLockstepThreads > 1 && chunk == block_.Warp());
  }

  TRUESUM_INLINE Place PlaceOf(int chunk, int lane) const {
    const auto from_first_row = static_cast<uint32_t>(tile_.first_chunk + chunk);
    const auto row_chunks = static_cast<uint32_t>(norm_.row_chunks());
    return {tile_.first_row + from_first_row / row_chunks,
            (static_cast<int>(from_first_row % row_chunks) * kWarpThreads + lane) * kVectorBytes};
  }

  TRUESUM_INLINE Cursor<uint16_t> CursorAt(const char* tensor, const Place& place) const {
    const int row_bytes = norm_.columns * int{sizeof(uint16_t)};
    // The tensor may be null.
    const uintptr_t row = reinterpret_cast<uintptr_t>(tensor) + place.row * row_bytes;
    auto* address = reinterpret_cast<char*>(row + place.column_bytes);  // NOLINT(performance-*)
    return {address, row_bytes - place.column_bytes, address,
            kAligned ? Alignment::kAligned : Alignment::kRagged, /*stays_cached=*/true};
  }

  TRUESUM_INLINE Vector Weight(const Place& place) const {
    return Read(norm_.weight, {0, place.column_bytes});
  }

  TRUESUM_INLINE void Write(char* tensor, const Place& place, const Vector& v) const {
    const auto to = CursorAt(tensor, place);
    if (tensor == nullptr || to.bytes_left <= 0) return;
    kAligned ? StoreCached(to.address, v) : Store(to, v);
  }

  // Returns operation(a, b) for each element, rounded to the format.
  template <class Operation>
  TRUESUM_INLINE Vector Combine(const Vector& a, const Vector& b, Operation operation) const {
    return format_([&](auto format) {
      using Format = decltype(format);
      Vector result;
      TRUESUM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto at = [&](int n) {
          return operation(FloatAt<Format>(a, n), FloatAt<Format>(b, n));
        };
        const float pair[] = {at(2 * i), at(2 * i + 1)};
        Format::Pack(pair, &result.words[i]);
      }
      return result;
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

  // The other blocks of a cluster post even if they have given up, so this wait ends.
  TRUESUM_INLINE float FactorOf(int64_t row) const {
    const int chunks = norm_.row_chunks();
    const uint32_t* posted = squares_ + static_cast<int>(row - tile_.first_row) * chunks;
    const float squares = SumOverLanes([&](int lane) {
      float sum = 0;
      TRUESUM_NO_UNROLL
      for (int i = lane; i < chunks; i += kWarpThreads) {
        uint32_t bits = LoadPosted(posted + i);
        while (bits == kNotPosted) bits = LoadPosted(posted + i);
        sum = AddNearest(sum, FloatOfBits(bits));
      }
      return sum;
    });
    return ReciprocalRootNearest(FmaNearest(squares, share_, norm_.epsilon));
  }

  const WithItsFormat format_;
  const Norm& norm_;
  char* const output_;
  const RowTile tile_;
  const Block block_;
  const Place own_place_;
  uint32_t* const squares_;
  const float share_ = ReciprocalNearest(static_cast<float>(norm_.columns));
  Vector own_weight_ = {};
  Vector own_ = {};  // This is the residual at first, and then its sum with the input.
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_ROW_NORM_H_
