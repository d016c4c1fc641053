// What CUDA and the host have in common. The macros let one source compile as either.

#ifndef TRUESUM_KERNELS_MACHINE_PORTABLE_H_
#define TRUESUM_KERNELS_MACHINE_PORTABLE_H_

#include <cstdint>

#ifdef __CUDACC__
#define TRUESUM_INLINE __device__ __forceinline__
#define TRUESUM_OUT_OF_LINE __device__ __noinline__ inline
#define TRUESUM_UNROLL _Pragma("unroll")
#define TRUESUM_NO_UNROLL _Pragma("unroll 1")
#else
// Callers are flattened instead, since that stops at an always_inline function's lambdas.
#define TRUESUM_INLINE inline
#define TRUESUM_OUT_OF_LINE __attribute__((noinline, flatten)) inline
#define TRUESUM_NO_UNROLL
// The general kernels spend their time in the arithmetic, so more code would only be slow to build.
#if TRUESUM_GENERAL
#define TRUESUM_FLATTEN
#define TRUESUM_UNROLL
#else
#define TRUESUM_FLATTEN __attribute__((flatten))
#define TRUESUM_UNROLL _Pragma("GCC unroll 16")
#endif
#endif

// Rare paths are kept out of line, so that unrolled loops stay small.
#define TRUESUM_RARE TRUESUM_OUT_OF_LINE

namespace truesum {

constexpr int kWarpThreads = 32;

// All data moves in vectors of 16 bytes, the most that a GPU thread loads with one instruction.
struct alignas(16) Vector {
  uint32_t words[4];
};
template <class Element>
constexpr int kPerVector = sizeof(Vector) / sizeof(Element);

TRUESUM_INLINE Vector Repeat(uint32_t word) { return {{word, word, word, word}}; }

template <class Element>
TRUESUM_INLINE Element ElementOf(const Vector& v, int i) {
  constexpr int kPerWord = kPerVector<Element> / 4;
  return static_cast<Element>(v.words[i / kPerWord] >> (i % kPerWord * 8 * sizeof(Element)));
}

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return DivideUp(a, multiple) * multiple; }

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_PORTABLE_H_
