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

// One chunk a warp finishes a few rows soonest. Four keep more loads in flight for many.
using FewRows = NormShape<true, 1, false>;
using ManyRows = NormShape<true, 4, false>;
using AnyRows = NormShape<false, 1, true>;

template <class Shape, class WithItsFormat>
TRUESUM_INLINE void RunTile(WithItsFormat format, const Tiles& tiles) {
  const int64_t first_row = int64_t{blockIdx.x} * tiles.tile_rows;
  const int64_t left = tiles.job.rows - first_row;
  const int rows = left < tiles.tile_rows ? static_cast<int>(left) : tiles.tile_rows;
  NormaliseRows<Shape>(format, tiles.job, first_row, rows, [&] {
    AwaitEarlierKernels();
    LetNextKernelStart(tiles.releases_next_kernel);
  });
}

template <Type kType, class Shape>
__global__ void __launch_bounds__(kMostThreads) AlignedNorm(const __grid_constant__ Tiles tiles) {
  RunTile<Shape>(OneFormat<FormatOf<kType>>(), tiles);
}

__global__ void __launch_bounds__(kMostThreads) AnyNorm(const __grid_constant__ Tiles tiles) {
  RunTile<AnyRows>(EitherHalf{tiles.job.type}, tiles);
}

template <class Shape>
const void* EntryFor(Type type) {
  return reinterpret_cast<const void*>(type == Type::kBf16 ? &AlignedNorm<Type::kBf16, Shape>
                                                           : &AlignedNorm<Type::kFp16, Shape>);
}

}  // namespace

std::array<const void*, 5> NormEntries() {
  return {reinterpret_cast<const void*>(&AnyNorm), EntryFor<FewRows>(Type::kBf16),
          EntryFor<FewRows>(Type::kFp16), EntryFor<ManyRows>(Type::kBf16),
          EntryFor<ManyRows>(Type::kFp16)};
}

cudaError_t Launch(const NormJob& job, const LaunchOptions& options, bool releases_next_kernel,
                   cudaStream_t stream) {
  constexpr int kFewestWarps = 4;  // Short rows share a block.
  constexpr int kMostWarps = kMostThreads / kWarpThreads;
  constexpr int64_t kFewChunks = 4096;
  const int row_chunks = job.norm.row_chunks();
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(job.input) | reinterpret_cast<uintptr_t>(job.output);
  const bool regular = job.norm.IsAligned() && bits % kVectorBytes == 0 &&
                       row_chunks <= kMostWarps * ManyRows::kHeld;
  const bool many = regular && (row_chunks > kMostWarps || job.rows * row_chunks > kFewChunks);
  const void* entry = many ? EntryFor<ManyRows>(job.type) : EntryFor<FewRows>(job.type);
  const int held = many ? ManyRows::kHeld : 1;
  const Tiles tiles = {job, std::max(1, kFewestWarps * held / row_chunks), releases_next_kernel};
  const auto warps = static_cast<int>(DivideUp(int64_t{tiles.tile_rows} * row_chunks, held));
  return LaunchKernel(regular ? entry : reinterpret_cast<const void*>(&AnyNorm), &tiles,
                      static_cast<int>(DivideUp(job.rows, tiles.tile_rows)),
                      std::min(kMostWarps, warps) * kWarpThreads, options, stream);
}

}  // namespace truesum
