// What CUDA and the host have in common. The macros let one source compile as either.

#ifndef TRUESUM_KERNELS_MACHINE_PORTABLE_H_
#define TRUESUM_KERNELS_MACHINE_PORTABLE_H_

#include <cstdint>

#ifdef __CUDACC__
#define TRUESUM_INLINE __device__ __forceinline__
#define TRUESUM_INLINE_ON_GPU TRUESUM_INLINE
#define TRUESUM_OUT_OF_LINE __device__ __noinline__ inline
#define TRUESUM_UNROLL _Pragma("unroll")
#define TRUESUM_NO_UNROLL _Pragma("unroll 1")
#else
// Callers are flattened instead, since that stops at an always_inline function's lambdas.
#define TRUESUM_INLINE inline
// This marks a GPU's arithmetic, which takes the host much code to imitate.
#define TRUESUM_INLINE_ON_GPU TRUESUM_OUT_OF_LINE
#define TRUESUM_OUT_OF_LINE __attribute__((noinline, flatten)) inline
#define TRUESUM_UNROLL _Pragma("GCC unroll 16")
#define TRUESUM_NO_UNROLL
#endif

// Rare paths are kept out of line, so that unrolled loops stay small.
#define TRUESUM_RARE TRUESUM_OUT_OF_LINE

namespace truesum {

constexpr int kWarpThreads = 32;

// All data moves in vectors of 16 bytes, the most that a GPU thread loads with one instruction.
struct alignas(16) Vector {
  uint32_t words[4];
};
constexpr int kVectorBytes = sizeof(Vector);
template <class Element>
constexpr int kPerVector = sizeof(Vector) / sizeof(Element);

TRUESUM_INLINE Vector Repeat(uint32_t word) { return {{word, word, word, word}}; }

template <int kCount>
TRUESUM_INLINE void Fill(Vector (&vectors)[kCount], uint32_t word) {
  TRUESUM_UNROLL
  for (int i = 0; i < kCount; ++i) vectors[i] = Repeat(word);
}

template <class Element>
TRUESUM_INLINE Element ElementOf(const Vector& v, int i) {
  constexpr int kPerWord = kPerVector<Element> / 4;
  return static_cast<Element>(v.words[i / kPerWord] >> (i % kPerWord * 8 * sizeof(Element)));
}

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return DivideUp(a, multiple) * multiple; }

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_PORTABLE_H_
