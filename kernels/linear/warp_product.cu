// The linear layer with mma.sync, for any GPU from sm_80 on and operands of any alignment.
//
// A block computes one tile. All its threads copy chunks of x and weight into a ring of stages in
// shared memory, and each warp multiplies those for its part of the tile.

#include <utility>

#include "kernels/linear/finish.h"
#include "kernels/linear/kernels.h"
#include "kernels/linear/segment_sum.cuh"

namespace truesum::ops::linear {
namespace {

TRUESUM_INLINE cute::uint128_t& VectorAt(char* rows, int row, int vector) {
  return *reinterpret_cast<cute::uint128_t*>(rows + Swizzled(row, vector));
}

// Copies chunks of a tile's kRows rows of one operand to shared memory, with zeros past its ends.
template <int kRows, int kThreads>
class Loader {
 public:
  TRUESUM_INLINE Loader(const WarpArguments& arguments, const uint16_t* all, int64_t rows,
                        int64_t top)
      : aligned_(arguments.aligned),
        rows_(min(rows - top, int64_t{kRows})),
        stride_(arguments.job.in_features()),
        first_(all + (top + Row()) * stride_ + Column()) {}

  // The chunk lies `offset` into each row, and has `elements` before its segment ends.
  TRUESUM_INLINE void Load(int64_t offset, int elements, char* to) const {
    const uint16_t* from = first_ + offset;
    const int own_elements = elements - Column();
    char* own = to + Swizzled(Row(), PlaceAmong(8));
    if (aligned_) {
      TRUESUM_UNROLL
      for (int row = 0; row < kRows; row += kRowsAtOnce, from += kRowsAtOnce * stride_) {
        cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<cute::uint128_t>::copy(
            *reinterpret_cast<const cute::uint128_t*>(from), VectorAt(own, row, 0),
            row + Row() < rows_ && own_elements > 0);
      }
      return;
    }
    TRUESUM_NO_UNROLL
    for (int row = 0; row < kRows; row += kRowsAtOnce, from += kRowsAtOnce * stride_) {
      Vector vector = {};
      TRUESUM_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (row + Row() < rows_ && i < own_elements)
          vector.words[i / 2] |= uint32_t{__ldg(from + i)} << i % 2 * 16;
      }
      *reinterpret_cast<Vector*>(own + row * kChunkBytes) = vector;
    }
  }

 private:
  // A thread takes one vector of every so-manyth row. Those rows are swizzled alike.
  static constexpr int kRowsAtOnce = kThreads / 8;
  static_assert(kRowsAtOnce % 8 == 0 && kRows % kRowsAtOnce == 0);

  static TRUESUM_INLINE int Row() { return GroupOf(8); }
  static TRUESUM_INLINE int Column() { return PlaceAmong(8) * 8; }

  const bool aligned_;
  const int rows_;
  const int64_t stride_;
  const uint16_t* const first_;
};

template <class Format, bool kSums, int kIndex>
class WarpProduct {
 public:
  static constexpr WarpShape kShape = kWarpShapes[kIndex];
  static constexpr int kThreads = kShape.threads();

  TRUESUM_INLINE WarpProduct(const WarpArguments& arguments, char* stages)
      : job_(arguments.job),
        corner_(arguments.tiles[blockIdx.x]),
        x_(arguments, job_.x, job_.rows, corner_.row),
        weight_(arguments, job_.weight, job_.columns, corner_.column),
        stages_(stages),
        part_row_(GroupOf(kWarpThreads) / (kColumns / kPartColumns) * kPartRows),
        part_column_(GroupOf(kWarpThreads) % (kColumns / kPartColumns) * kPartColumns),
        next_(corner_.segment * job_.depth),
        end_(kSums ? job_.in_features() : next_ + job_.depth),
        left_(job_.depth) {}

  TRUESUM_INLINE void Run() {
    TRUESUM_NO_UNROLL
    for (int stage = 0; stage < kStages - 1; ++stage) LoadNextChunk(stage);
    float products[kCount];
    if constexpr (kSums) {
      SegmentSum<Format, kCount> sum;
      for (int segment = 0; segment < job_.segments; ++segment) {
        MultiplySegment(products);
        sum.Add(products);
      }
      Store(sum.Finish(job_, [&](int lane, int i) { return Locate(lane, i); }));
    } else {
      MultiplySegment(products);
      Store(products);
    }
  }

 private:
  static constexpr int kRows = kShape.rows;
  static constexpr int kColumns = kShape.columns;
  static constexpr int kPartRows = kShape.part_rows;
  static constexpr int kPartColumns = kShape.part_columns;
  static constexpr int kStages = kShape.stages;
  static constexpr int kStageBytes = kShape.stage_bytes();
  static constexpr int kDown = kPartRows / 16;  // So many results of a step make up a part.
  static constexpr int kAcross = kPartColumns / 8;
  static constexpr int kCount = kDown * kAcross * 4;

  TRUESUM_INLINE Position Locate(int lane, int i) const {
    return {corner_.row + part_row_ + i / 4 / kAcross * 16 + i / 2 % 2 * 8 + lane / 4,
            corner_.column + part_column_ + i / 4 % kAcross * 8 + lane % 4 * 2 + i % 2};
  }

  TRUESUM_INLINE void LoadNextChunk(int stage) {
    if (next_ != end_) {
      const int elements = min(left_, int64_t{kChunkElements});
      char* x = stages_ + stage * kStageBytes;
      x_.Load(next_, elements, x);
      weight_.Load(next_, elements, x + kRows * kChunkBytes);
      next_ += elements;
      left_ = left_ == elements ? job_.depth : left_ - elements;
    }
    cute::cp_async_fence();
  }

  TRUESUM_INLINE void MultiplyChunk(char* x, float (&products)[kCount]) const {
    using LoadMatrices = cute::SM75_U32x4_LDSM_N;
    char* weight = x + kRows * kChunkBytes;
    const int lane = Lane();
    TRUESUM_UNROLL
    for (int step = 0; step < kChunkElements / kStepElements; ++step) {
      uint32_t a[kDown][4];
      uint32_t b[kAcross][2];
      TRUESUM_UNROLL
      for (int i = 0; i < kDown; ++i) {
        LoadMatrices::copy(VectorAt(x, part_row_ + i * 16 + lane % 16, step * 2 + lane / 16),
                           a[i][0], a[i][1], a[i][2], a[i][3]);
      }
      TRUESUM_UNROLL
      for (int j = 0; j < kAcross; j += 2) {
        const int row = part_column_ + (j + lane / 16) * 8 + lane % 8;
        LoadMatrices::copy(VectorAt(weight, row, step * 2 + lane / 8 % 2), b[j][0], b[j][1],
                           b[j + 1][0], b[j + 1][1]);
      }
      TRUESUM_UNROLL
      for (int i = 0; i < kDown * kAcross; ++i)
        WarpStep<Format>(a[i / kAcross], b[i % kAcross], products + i * 4);
    }
  }

  TRUESUM_INLINE void MultiplySegment(float (&products)[kCount]) {
    TRUESUM_UNROLL
    for (float& product : products) product = 0;
    TRUESUM_NO_UNROLL
    for (int64_t done = 0; done < job_.depth; done += kChunkElements) {
      // Past the barrier, this stage has arrived, and no warp still reads the one before it.
      cute::cp_async_wait<kStages - 2>();
      __syncthreads();
      LoadNextChunk(stage_ == 0 ? kStages - 1 : stage_ - 1);
      MultiplyChunk(stages_ + stage_ * kStageBytes, products);
      stage_ = stage_ == kStages - 1 ? 0 : stage_ + 1;
    }
  }

  TRUESUM_INLINE void Store(const float (&values)[kCount]) const {
    const bool in_pairs = job_.bias == nullptr && job_.columns % 2 == 0 &&
                          reinterpret_cast<uintptr_t>(job_.y) % sizeof(uint32_t) == 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      const Position at = Locate(Lane(), i);
      if (at.row >= job_.rows || at.column >= job_.columns) continue;
      uint16_t* to = job_.Output(corner_.segment, at.row, at.column);
      uint32_t pair = PackPair<Format>(values[i], values[i + 1]);
      if (in_pairs) {
        *reinterpret_cast<uint32_t*>(to) = pair;
        continue;
      }
      TRUESUM_NO_UNROLL
      for (int j = 0; j < 2 && at.column + j < job_.columns; ++j, pair >>= 16)
        to[j] = job_.bias == nullptr
                    ? pair
                    : WithBias<Format>(pair, ToFloat<Format>(job_.bias[at.column + j]));
    }
  }

  const LinearJob& job_;
  const Corner corner_;
  const Loader<kRows, kThreads> x_;
  const Loader<kColumns, kThreads> weight_;
  char* const stages_;
  const int part_row_;
  const int part_column_;
  int64_t next_;  // The offset in a row of the chunk that is loaded next.
  const int64_t end_;
  int64_t left_;   // Of that chunk's segment.
  int stage_ = 0;  // This one is multiplied next.
};

template <class Product>
__global__ void __launch_bounds__(Product::kThreads, 1)
    LinearWithWarps(const __grid_constant__ WarpArguments arguments) {
  extern __shared__ Vector stages[];
  if (kHasWarpStep) Product(arguments, reinterpret_cast<char*>(stages)).Run();
}

template <Type kType, bool kSums, size_t... kShapes>
const void* KernelOfShape(int shape, std::index_sequence<kShapes...>) {
  const void* const kernels[] = {reinterpret_cast<const void*>(
      LinearWithWarps<WarpProduct<FormatOf<kType>, kSums, kShapes>>)...};
  return kernels[shape];
}

template <Type kType>
const void* KernelOfType(bool sums, int shape) {
  constexpr std::make_index_sequence<std::size(kWarpShapes)> kShapes;
  return sums ? KernelOfShape<kType, true>(shape, kShapes)
              : KernelOfShape<kType, false>(shape, kShapes);
}

}  // namespace

const void* WarpKernel(Type type, bool sums, int shape) {
  return type == Type::kBf16 ? KernelOfType<Type::kBf16>(sums, shape)
                             : KernelOfType<Type::kFp16>(sums, shape);
}

}  // namespace truesum::ops::linear
