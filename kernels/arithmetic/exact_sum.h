// The correctly rounded sum of vectors. A fast accumulator adds in fp32, and knows which elements
// it may have rounded wrongly. Those few unproven elements are computed again, then in fp64, and
// in the end by IntegerSum.
//
// Every accumulator sums values of one kind, which are vectors or single elements:
//
//   Accumulator()            starts at -0.
//   Accumulator(value)       starts at that addend.
//   Add(value)               adds one.
//   Add(value, scalar)       adds an unrounded product, in those that serve scaled sums.
//   Round(divisor, &result)  rounds once, and returns a bit for each element that is unproven.
//
// Those of vectors also have Refine, a second try at one element that returns whether it is proven.

#ifndef TRUESUM_KERNELS_ARITHMETIC_EXACT_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_EXACT_SUM_H_

#include "kernels/arithmetic/addends.h"
#include "kernels/arithmetic/bounded_sum.h"
#include "kernels/arithmetic/compensated_sum.h"
#include "kernels/arithmetic/integer_sum.h"
#include "kernels/arithmetic/simd_sum.h"
#include "kernels/arithmetic/sum_in_doubles.h"

namespace truesum {

template <class Format, bool kMayScale>
using FastSum = std::conditional_t<
    Format::kPerWord == 1, CompensatedSum,
    std::conditional_t<kHasSimdSum<Format> && !kMayScale, SimdSum<Format>, BoundedSum<Format>>>;

// Sets element i of `result` to element(i), for each bit i of `unproven`.
template <class Element, class ElementAt>
TRUESUM_INLINE Vector Replace(Vector result, uint32_t unproven, ElementAt element) {
  alignas(Vector) Element elements[kPerVector<Element>];
  memcpy(elements, &result, sizeof result);
  while (unproven != 0) {
    const int i = 63 - CountLeadingZeros(unproven);
    unproven ^= 1U << i;
    elements[i] = element(i);
  }
  memcpy(&result, elements, sizeof result);
  return result;
}

template <class Format, class Table, class Element = typename Format::Element>
TRUESUM_RARE Element SumInIntegers(const Table& addends, int i, Divisor divisor) {
  std::conditional_t<Table::kMayScale, ProductSum, IntegerSum<Format>> sum;
  TRUESUM_NO_UNROLL
  for (int n = 0; n < addends.count; ++n) {
    const auto element = addends.template At<Element>(n, i);
    if constexpr (Table::kMayScale) {
      sum.Add(BitsOfFloat(ToFloat<Format>(element)), addends.ScalarAt(n));
    } else {
      sum.Add(element);
    }
  }
  Element result = 0;
  sum.template Round<Format>(divisor, &result);
  return result;
}

template <class Format, class Table>
TRUESUM_RARE Vector Settle(Vector result, uint32_t unproven, const Table& addends,
                           Divisor divisor) {
  return Replace<typename Format::Element>(result, unproven, [&](int i) {
    typename Format::Element sum = 0;
    return SumInDoubles<Format>(addends, i, divisor, &sum)
               ? sum
               : SumInIntegers<Format>(addends, i, divisor);
  });
}

// A warp waits for its slowest thread, so the hardest elements have a loop of their own.
template <class Format, class Table>
TRUESUM_RARE Vector Recompute(Vector result, uint32_t unproven, const Table& addends,
                              Divisor divisor) {
  uint32_t hard = 0;
  result = Replace<typename Format::Element>(result, unproven, [&](int i) {
    typename Format::Element refined = 0;
    if (!FastSum<Format, Table::kMayScale>::Refine(addends, i, divisor, &refined)) hard |= 1U << i;
    return refined;
  });
  return hard == 0 ? result : Settle<Format>(result, hard, addends, divisor);
}

// Returns a bit for each element of `result` that is unproven.
template <class Format, class Addends>
TRUESUM_INLINE uint32_t TryFastSum(const Addends& addends, const Divisor& divisor, Vector* result) {
  constexpr bool kMayScale = Addends::kMayScale;
  constexpr bool kNarrow = Format::kPerWord > 1;
  using Accumulator = FastSum<Format, kMayScale>;
  if constexpr (Addends::kPair && kNarrow) {
    if (!addends.scaled()) {
      *result = Accumulator::OfTwo(addends.vectors[0], addends.vectors[1], divisor);
      return 0;
    }
  }
  Accumulator sum;
  // A narrow type's product costs no more than its addition, so one copy of the code serves both.
  const bool multiplies = kMayScale && (kNarrow || addends.scaled());
  if (!multiplies) {
    addends.template ForEach<Format>(
        [&](int n, const Vector& v, float) { n == 0 ? void(sum = Accumulator(v)) : sum.Add(v); });
  } else if constexpr (kMayScale) {
    addends.template ForEach<Format>(
        [&](int, const Vector& v, float scalar) { sum.Add(v, scalar); });
  }
  return sum.Round(divisor, result);
}

// Returns the sum of the addends, each times its scalar if they have any, over the divisor.
// `with_format` is a OneFormat or an AnyFormat. Two addends in registers take a divisor of 1 or 2.
// Only the elements with a bit in `wanted` need be right.
template <class WithItsFormat, class Addends>
TRUESUM_INLINE Vector ExactSum(WithItsFormat with_format, const Addends& addends,
                               const Divisor& divisor, uint32_t wanted = UINT32_MAX) {
  Vector result;
  const uint32_t unproven = wanted & with_format([&](auto format) {
                              return TryFastSum<decltype(format)>(addends, divisor, &result);
                            });
  if (__builtin_expect(unproven == 0, 1)) return result;
  const auto table = addends.Table();
  return with_format(
      [&](auto format) { return Recompute<decltype(format)>(result, unproven, table, divisor); });
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_EXACT_SUM_H_
