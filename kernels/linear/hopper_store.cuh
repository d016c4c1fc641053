// Stores a warpgroup's part of a tile. Its accumulators hold that transposed: each warp has 16
// columns of y, and each thread two of those, 8 apart.

#ifndef TRUESUM_KERNELS_LINEAR_HOPPER_STORE_CUH_
#define TRUESUM_KERNELS_LINEAR_HOPPER_STORE_CUH_

#include "kernels/linear/finish.h"
#include "kernels/linear/hopper_pipeline.cuh"

namespace truesum::ops::linear {

template <class Format, int kRows>
class TileStore {
 public:
  static constexpr int kCount = Accumulators(kRows);

  TRUESUM_INLINE TileStore(const HopperArguments& arguments, int group, char* buffers)
      : arguments_(arguments),
        job_(arguments.job),
        group_(group),
        buffers_(buffers + group * kBuffers * kPieceBytes) {}

  TRUESUM_INLINE void MoveTo(const Tile& tile) {
    segment_ = tile.segment;
    row_ = tile.row;
    column_ = tile.column + group_ * kGroupColumns;
    const int end = min(tile.column + arguments_.plan.columns, static_cast<int>(job_.columns));
    width_ = min(end - column_, kGroupColumns);
  }

  // The position is outside y if the column belongs to another tile.
  TRUESUM_INLINE Position Locate(int lane, int i) const {
    const int column = Warp() * 16 + lane / 4 + i / 2 % 2 * 8;
    return {row_ + i / 4 * 8 + lane % 4 * 2 + i % 2,
            column < width_ ? column_ + column : job_.columns};
  }

  TRUESUM_INLINE void Store(const float (&values)[kCount]) {
    float bias[2] = {};
    TRUESUM_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int64_t column = Locate(Lane(), 2 * i).column;
      if (job_.bias != nullptr && column < job_.columns)
        bias[i] = ToFloat<Format>(job_.bias[column]);
    }
    constexpr int kHeight = kRows < kPieceRows ? kRows : kPieceRows;
    constexpr int kPairs = Accumulators(kHeight) / 2;
    TRUESUM_UNROLL
    for (int end = kHeight; end < kRows + kHeight; end += kHeight) {
      // Where the pieces do not fill the tile evenly, the last overlaps the one before.
      const int top = (end < kRows ? end : kRows) - kHeight;
      uint32_t pairs[kPairs];
      TRUESUM_UNROLL
      for (int i = 0; i < kPairs; ++i) Format::Pack(values + Accumulators(top) + 2 * i, &pairs[i]);
      if (job_.bias != nullptr) {
        TRUESUM_UNROLL
        for (int i = 0; i < kPairs; ++i) pairs[i] = WithBias<Format>(pairs[i], bias[i % 2]);
      }
      if constexpr (kBuffers == 0) {
        StoreDirectly(pairs);
      } else {
        StorePiece(pairs, row_ + top);
      }
    }
  }

  // The copy engine must have read the buffers before the block ends.
  TRUESUM_INLINE void Finish() const {
    if (kBuffers != 0 && Thread() == 0) cute::tma_store_wait<0>();
  }

 private:
  static constexpr int kBuffers = PieceBuffers(kRows);

  static TRUESUM_INLINE int Thread() { return PlaceAmong(kGroupThreads); }
  static TRUESUM_INLINE int Warp() { return Thread() / kWarpThreads; }

  TRUESUM_INLINE void StoreDirectly(const uint32_t* pairs) const {
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Position at = Locate(Lane(), i);
      if (at.row < job_.rows && at.column < job_.columns)
        *job_.Output(segment_, at.row, at.column) = pairs[i / 2] >> i % 2 * 16;
    }
  }

  // One barrier says both that this buffer is written, and that the next is free.
  TRUESUM_INLINE void StorePiece(const uint32_t* pairs, int top) {
    char* buffer = buffers_ + next_buffer_ * kPieceBytes;
    next_buffer_ = next_buffer_ + 1 == kBuffers ? 0 : next_buffer_ + 1;
    TRUESUM_UNROLL
    for (int i = 0; i < kPieceRows / 16; ++i, pairs += 4) {
      char* to = buffer + i * 16 * kChunkBytes +
                 Swizzled(Lane() / 16 * 8 + Lane() % 8, Warp() * 2 + Lane() / 8 % 2);
      cute::SM90_U16x8_STSM_T::copy(pairs[0], pairs[1], pairs[2], pairs[3],
                                    *reinterpret_cast<cute::uint128_t*>(to));
    }
    cute::tma_store_fence();
    if (Thread() == 0) cute::tma_store_wait<kBuffers - 2>();
    cutlass::arch::NamedBarrier::sync(kGroupThreads, group_);
    if (!arguments_.has_y_map) {
      CopyPiece(buffer, top);
    } else if (Thread() == 0) {
      cute::SM90_TMA_STORE_3D::copy(&arguments_.y, buffer, column_, top, segment_);
      cute::tma_store_arrive();
    }
  }

  TRUESUM_INLINE void CopyPiece(const char* buffer, int top) const {
    const int vector = Thread() % 8;
    const int count = min(width_ - vector * 8, 8);
    TRUESUM_NO_UNROLL
    for (int row = Thread() / 8; row < kPieceRows && top + row < job_.rows;
         row += kGroupThreads / 8) {
      const auto* from = reinterpret_cast<const uint16_t*>(buffer + Swizzled(row, vector));
      uint16_t* to = job_.Output(segment_, top + row, column_ + vector * 8);
      if (count == 8 && reinterpret_cast<uintptr_t>(to) % kVectorBytes == 0) {
        *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
        continue;
      }
      TRUESUM_NO_UNROLL
      for (int i = 0; i < count; ++i) to[i] = from[i];
    }
  }

  const HopperArguments& arguments_;
  const LinearJob& job_;
  const int group_;
  char* const buffers_;
  int next_buffer_ = 0;
  int segment_ = 0;
  int row_ = 0;
  int column_ = 0;
  int width_ = 0;  // This is not positive if the part lies outside y.
};

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_HOPPER_STORE_CUH_
