// The general kernels' correctly rounded sum of vectors: of any format, and with or without
// scalars.

#ifndef TRUESUM_KERNELS_ARITHMETIC_GENERAL_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_GENERAL_SUM_H_

#include <utility>

#include "kernels/arithmetic/exact_sum.h"

namespace truesum {

// The fast sum of the addends, each times its scalar if `scaled`. Returns the unsure elements of
// `result`.
template <class Format, int kWidth>
TRUESUM_INLINE uint32_t TrySum(const Vector (&addends)[kWidth], bool scaled,
                               const float (&scalars)[kWidth], const Divisor& divisor,
                               Vector* result) {
  FastSum<Format> sum(scaled ? Repeat(Format::kIdentityWord) : addends[0]);
  if (scaled) {
    TRUESUM_UNROLL
    for (int i = 0; i < kWidth; ++i) sum.Add(addends[i], scalars[i]);
  } else {
    TRUESUM_UNROLL
    for (int i = 1; i < kWidth; ++i) sum.Add(addends[i]);
  }
  return sum.Round(divisor, result);
}

// Tries BoundedSum's closer look at an element of at most kMost products, if fp32 holds them all.
template <class Format, int kMost, class Element>
TRUESUM_INLINE bool RefineProducts(const Element* values, int64_t stride, int count,
                                   Factors scalars, const Divisor& divisor, Element* result) {
  // A product of narrow types has at most 22 bits, so none of one this large lies below 2^-133.
  constexpr float kLeast = 0x1p-110F;
  float products[kMost];
  bool exact = count <= kMost;
  TRUESUM_NO_UNROLL
  for (int n = 0; n < kMost; ++n) {
    const float value = n < count ? ToFloat<Format>(values[n * stride]) : 0;
    const float scalar = n < count ? scalars[n] : 1;
    products[n] = MultiplyNearest(value, scalar);
    exact &= std::isfinite(products[n]) &&
             (fabsf(products[n]) >= kLeast || value == 0 || scalar == 0 || scalar == 1);
  }
  return exact && BoundedSum<Format>::template Refine<kMost>([&](int n) { return products[n]; },
                                                             divisor, result);
}

// Does what Settle does, for any format.
template <class Format, int kMost = 16, class Element>
TRUESUM_RARE Vector SettleProducts(Vector result, uint32_t unsure, const Element* addends,
                                   int64_t stride, int count, Factors scalars, Divisor divisor) {
  return Replace<Element>(result, unsure, [&](int i) {
    if constexpr (Format::kPerWord > 1) {
      Element refined = 0;
      if (RefineProducts<Format, kMost>(addends + i, stride, count, scalars, divisor, &refined))
        return refined;
    }
    return WideSumOfProducts<Format>(addends + i, stride, count, scalars, divisor.value);
  });
}

// Returns the sum of `count` vectors in memory. load(i) gives the one that begins at
// first[i * stride], and only the elements that have a bit in `wanted` need be right.
template <class Format, class Element, class Load>
TRUESUM_INLINE Vector SumOfParts(Load load, const Element* first, int64_t stride, int count,
                                 Factors scalars, const Divisor& divisor, uint32_t wanted) {
  constexpr int kAtOnce = kLockstepThreads > 1 ? 8 : 1;
  FastSum<Format> sum(Repeat(Format::kIdentityWord));
  for (int done = 0; done < count; done += kAtOnce) {
    Vector parts[kAtOnce];
    TRUESUM_UNROLL
    for (int i = 0; i < kAtOnce; ++i)
      parts[i] = done + i < count ? load(done + i) : Repeat(Format::kIdentityWord);
    TRUESUM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) sum.Add(parts[i], done + i < count ? scalars[done + i] : 1);
  }
  Vector result;
  const uint32_t unsure = sum.Round(divisor, &result) & wanted;
  if (__builtin_expect(unsure == 0, 1)) return result;
  return SettleProducts<Format>(result, unsure, first, stride, count, scalars, divisor);
}

// The host gains nothing from unrolling a general sum, and a GPU lacks the registers for the
// widest.
template <class Format, class Element = typename Format::Element>
TRUESUM_OUT_OF_LINE Vector SumInMemory(const Vector* addends, int count, const float* scalars,
                                       Divisor divisor) {
  if constexpr (Format::kPerWord > 1) {
    if (count == 2 && scalars == nullptr && divisor.value <= 2)
      return FastSum<Format>::OfTwo(addends[0], addends[1], divisor);
  }
  FastSum<Format> sum(scalars != nullptr ? Repeat(Format::kIdentityWord) : addends[0]);
  if (scalars != nullptr) {
    for (int i = 0; i < count; ++i) sum.Add(addends[i], scalars[i]);
  } else {
    for (int i = 1; i < count; ++i) sum.Add(addends[i]);
  }
  Vector result;
  const uint32_t unsure = sum.Round(divisor, &result);
  if (unsure == 0) return result;
  return SettleProducts<Format>(result, unsure, reinterpret_cast<const Element*>(addends),
                                kPerVector<Element>, count, {scalars}, divisor);
}

// Returns the sum of the addends times their scalars, over the divisor. The addends from `count` on
// must be -0. Their scalars must be 1, as all must unless the sum is `scaled`. with_format(work)
// gives their format to `work`.
template <bool kMayScale, int kWidth, class WithItsFormat>
TRUESUM_INLINE Vector SumInRegisters(WithItsFormat with_format, const Vector (&addends)[kWidth],
                                     int count, bool scaled, const float (&scalars)[kWidth],
                                     const Divisor& divisor) {
  Vector result;
  const uint32_t unsure = with_format([&](auto format) -> uint32_t {
    using Format = decltype(format);
    if constexpr (kWidth == 2 && Format::kPerWord > 1) {
      if (!kMayScale || !scaled) {
        result = FastSum<Format>::OfTwo(addends[0], addends[1], divisor);
        return 0;
      }
    }
    // A narrow type's product costs no more than its addition, so one copy of the code serves both.
    return TrySum<Format>(addends, kMayScale && (scaled || Format::kPerWord > 1), scalars, divisor,
                          &result);
  });
  if (__builtin_expect(unsure == 0, 1)) return result;

  const CopyOf<kWidth> copy(addends);
  float factors[kWidth];
  TRUESUM_UNROLL
  for (int i = 0; i < kWidth; ++i) factors[i] = scalars[i];
  return with_format([&](auto format) {
    using Element = typename decltype(format)::Element;
    return SettleProducts<decltype(format), kWidth>(
        result, unsure, reinterpret_cast<const Element*>(copy.vectors), kPerVector<Element>, count,
        {kMayScale ? factors : nullptr}, divisor);
  });
}

template <class Same, size_t kIndex>
using OneFor = Same;

// One copy of this serves all the sums of a GPU's kernel. Each term is a parameter of its own,
// since those travel in registers and an array would not.
template <size_t... kIndex>
TRUESUM_OUT_OF_LINE Vector SumOutOfLine(Type type, int count, bool scaled, Divisor divisor,
                                        OneFor<Vector, kIndex>... addend,
                                        OneFor<float, kIndex>... scalar) {
  const Vector addends[] = {addend...};
  const float scalars[] = {scalar...};
  return SumInRegisters<true>([&](auto work) { return WithFormat(type, work); }, addends, count,
                              scaled, scalars, divisor);
}

// Does what SumInRegisters does, for any type and on either back end.
template <size_t... kIndex>
TRUESUM_INLINE Vector SumOfAnyType(std::index_sequence<kIndex...> /*width*/, Type type,
                                   const Vector* addends, int count, bool scaled,
                                   const float* scalars, const Divisor& divisor) {
  if constexpr (kLockstepThreads > 1 && sizeof...(kIndex) <= 8) {
    return SumOutOfLine<kIndex...>(type, count, scaled, divisor, addends[kIndex]...,
                                   scalars[kIndex]...);
  } else {
    return WithFormat(type, [&](auto format) {
      return SumInMemory<decltype(format)>(addends, count, scaled ? scalars : nullptr, divisor);
    });
  }
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_GENERAL_SUM_H_
