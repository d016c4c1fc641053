// The correctly rounded sum of vectors. FastSum adds in fp32 and knows which elements it may have
// got wrong. Those few "unsure" elements are computed again, in the end by WideSum.

#ifndef TRUESUM_KERNELS_ARITHMETIC_EXACT_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_EXACT_SUM_H_

#include "kernels/arithmetic/bounded_sum.h"
#include "kernels/arithmetic/compensated_sum.h"
#include "kernels/arithmetic/wide_sum.h"
#ifndef __CUDACC__
#include "kernels/arithmetic/simd_sum.h"
#endif

namespace truesum {

#ifdef __CUDACC__
template <class Format>
using NarrowSum = BoundedSum<Format>;
#else
template <class Format>
using NarrowSum = std::conditional_t<Format::kGeneral, BoundedSum<Format>, SimdSum<Format>>;
#endif

template <class Format>
using FastSum = std::conditional_t<Format::kPerWord == 1, CompensatedSum, NarrowSum<Format>>;

// Sets element i of `result` to element(i), for each bit i of `unsure`.
template <class Element, class ElementAt>
TRUESUM_INLINE Vector Replace(Vector result, uint32_t unsure, ElementAt element) {
  alignas(Vector) Element elements[kPerVector<Element>];
  memcpy(elements, &result, sizeof result);
  while (unsure != 0) {
    const int i = 63 - CountLeadingZeros(unsure);
    unsure ^= 1U << i;
    elements[i] = element(i);
  }
  memcpy(&result, elements, sizeof result);
  return result;
}

// Computes the unsure elements of `result` from their addends, which lie `stride` elements apart.
template <class Format, class Element>
TRUESUM_RARE Vector Settle(Vector result, uint32_t unsure, const Element* addends, int64_t stride,
                           int count, int divisor) {
  return Replace<Element>(
      result, unsure, [&](int i) { return WideSum<Format>(addends + i, stride, count, divisor); });
}

// Does the same for a few vectors, where it is quicker to try once more in fp32.
template <class Format, int kWidth>
TRUESUM_RARE Vector Reconsider(Vector result, uint32_t unsure, const Vector* addends, int count,
                               Divisor divisor) {
  using Element = typename Format::Element;
  const auto* elements = reinterpret_cast<const Element*>(addends);
  if constexpr (FastSum<Format>::kRefines) {
    result = Replace<Element>(result, unsure, [&](int i) {
      Element refined = 0;
      const auto term = [&](int n) {
        return ToFloat<Format>(elements[n * kPerVector<Element> + i]);
      };
      if (FastSum<Format>::template Refine<kWidth>(term, divisor, &refined)) unsure ^= 1U << i;
      return refined;
    });
    if (unsure == 0) return result;
  }
  return Settle<Format>(result, unsure, elements, kPerVector<Element>, count, divisor.value);
}

// A rare path gets a copy of the addends, made word by word, so that they themselves stay in
// registers. It is no plain array, since nvcc may give arrays of one type the same memory.
template <int kWidth>
struct CopyOf {
  TRUESUM_INLINE explicit CopyOf(const Vector (&addends)[kWidth]) {
    TRUESUM_UNROLL
    for (int i = 0; i < kWidth * 4; ++i) vectors[i / 4].words[i % 4] = addends[i / 4].words[i % 4];
  }
  Vector vectors[kWidth];
};

// Returns the sum of the addends over a divisor of at most kWidth. The addends from `count` on must
// be -0, because adding them costs less than a branch for each would.
template <class Format, int kWidth>
TRUESUM_INLINE Vector ExactSum(const Vector (&addends)[kWidth], int count, const Divisor& divisor) {
  if (kWidth == 2) return FastSum<Format>::OfTwo(addends[0], addends[1], divisor);
  FastSum<Format> sum(addends[0]);
  TRUESUM_UNROLL
  for (int i = 1; i < kWidth; ++i) sum.Add(addends[i]);
  Vector result;
  const uint32_t unsure = sum.Round(divisor, &result);
  if (__builtin_expect(unsure == 0, 1)) return result;
  return Reconsider<Format, kWidth>(result, unsure, CopyOf<kWidth>(addends).vectors, count,
                                    divisor);
}

template <int kCount>
TRUESUM_INLINE void Fill(Vector (&vectors)[kCount], uint32_t word) {
  TRUESUM_UNROLL
  for (int i = 0; i < kCount; ++i) vectors[i] = Repeat(word);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_EXACT_SUM_H_
