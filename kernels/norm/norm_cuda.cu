#include <algorithm>

#include "kernels/norm/norm_cuda.h"
#include "kernels/norm/separate_norm.h"

namespace truesum {
namespace {

constexpr int kMostThreads = 1024;

struct Tiles {
  NormJob job;
  int tile_rows;
  bool releases_next_kernel;
};

template <bool kAligned, class WithItsFormat>
TRUESUM_INLINE void RunTile(WithItsFormat format, const Tiles& tiles) {
  const int64_t first_row = int64_t{blockIdx.x} * tiles.tile_rows;
  const int64_t left = tiles.job.rows - first_row;
  const int rows = left < tiles.tile_rows ? static_cast<int>(left) : tiles.tile_rows;
  NormaliseRows<kAligned>(format, tiles.job, first_row, rows, [&] {
    AwaitEarlierKernels();
    LetNextKernelStart(tiles.releases_next_kernel);
  });
}

template <Type kType>
__global__ void __launch_bounds__(kMostThreads) AlignedNorm(const __grid_constant__ Tiles tiles) {
  RunTile</*kAligned=*/true>(OneFormat<FormatOf<kType>>(), tiles);
}

__global__ void __launch_bounds__(kMostThreads) AnyNorm(const __grid_constant__ Tiles tiles) {
  RunTile</*kAligned=*/false>(EitherHalf{tiles.job.type}, tiles);
}

}  // namespace

std::array<const void*, 3> NormEntries() {
  return {reinterpret_cast<const void*>(&AlignedNorm<Type::kBf16>),
          reinterpret_cast<const void*>(&AlignedNorm<Type::kFp16>),
          reinterpret_cast<const void*>(&AnyNorm)};
}

cudaError_t Launch(const NormJob& job, const LaunchOptions& options, bool releases_next_kernel,
                   cudaStream_t stream) {
  constexpr int kFewestWarps = 8;  // Short rows share a block.
  const int row_chunks = job.norm.row_chunks();
  const Tiles tiles = {job, std::max(1, kFewestWarps / row_chunks), releases_next_kernel};
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(job.input) | reinterpret_cast<uintptr_t>(job.output);
  const bool aligned = job.norm.IsAligned() && bits % kVectorBytes == 0;
  return LaunchKernel(NormEntries()[aligned ? static_cast<int>(job.type) : 2], &tiles,
                      static_cast<int>(DivideUp(job.rows, tiles.tile_rows)),
                      std::min(kMostThreads, tiles.tile_rows * row_chunks * kWarpThreads), options,
                      stream);
}

}  // namespace truesum
