// CUTLASS's wrappers of single instructions, and the tensor-core step of one warp.

#ifndef TRUESUM_KERNELS_LINEAR_ATOMS_CUH_
#define TRUESUM_KERNELS_LINEAR_ATOMS_CUH_

// CUTLASS enables instructions by nvcc's version, which clang does not state.
#ifndef __CUDACC_VER_MAJOR__
#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#endif

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "kernels/arithmetic/formats.h"

namespace truesum::ops::linear {

constexpr uint32_t kWholeWarp = UINT32_MAX;

// The remainder of this thread's number, and the quotient.
TRUESUM_INLINE int PlaceAmong(uint32_t threads) { return static_cast<int>(threadIdx.x % threads); }
TRUESUM_INLINE int GroupOf(uint32_t threads) { return static_cast<int>(threadIdx.x / threads); }
TRUESUM_INLINE int Lane() { return PlaceAmong(kWarpThreads); }

// This is -1 for 0.
TRUESUM_INLINE int LowestBit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }

template <class Format>
constexpr bool kIsBf16 = std::is_same_v<Format, FormatOf<Type::kBf16>>;

#if __CUDA_ARCH__ >= 800
inline constexpr bool kHasWarpStep = true;
#else
inline constexpr bool kHasWarpStep = false;
#endif

// Adds the product of 16 rows of x and 8 of weight, over 16 elements, to four accumulators a lane.
template <class Format>
TRUESUM_INLINE void WarpStep(const uint32_t* x, const uint32_t* weight, float* d) {
  using Atom = std::conditional_t<kIsBf16<Format>, cute::SM80_16x8x16_F32BF16BF16F32_TN,
                                  cute::SM80_16x8x16_F32F16F16F32_TN>;
  Atom::fma(d[0], d[1], d[2], d[3], x[0], x[1], x[2], x[3], weight[0], weight[1], d[0], d[1], d[2],
            d[3]);
}

// The offset of a vector among rows of 128 bytes, which are swizzled to spread over the banks.
TRUESUM_INLINE int Swizzled(int row, int vector) { return (row * 8 + (vector ^ row % 8)) * 16; }

template <class Format>
TRUESUM_INLINE uint32_t PackPair(float low, float high) {
  const float pair[] = {low, high};
  uint32_t word;
  Format::Pack(pair, &word);
  return word;
}

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_ATOMS_CUH_
