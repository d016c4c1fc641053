// A try at one element in fp64, for addends that cancel beyond what fp32 can follow. A double holds
// any product of two floats, and no sum of those overflows or underflows. Unlike the sum in
// integers, it stays in registers.

#ifndef TRUESUM_KERNELS_ARITHMETIC_SUM_IN_DOUBLES_H_
#define TRUESUM_KERNELS_ARITHMETIC_SUM_IN_DOUBLES_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"

namespace truesum {

// Returns the bits of a + b, rounded to odd at 40 bits. That is on the same side as the exact sum
// of each rounding boundary of fp32 times a divisor.
TRUESUM_INLINE uint64_t ShortSumToOdd(double a, double b) {
  constexpr uint64_t kCutOff = (uint64_t{1} << (53 - 40)) - 1;
  const double sum = b == 0 ? a : AddNearest(a, b);  // This keeps the sign of a zero.
  const double error = ErrorOfSum(a, b, sum);
  uint64_t bits = 0;
  memcpy(&bits, &sum, sizeof bits);
  if (error != 0) bits = (bits - ((error < 0) != (sum < 0) ? 1 : 0)) | 1;
  return (bits | ((bits & kCutOff) + kCutOff)) & ~kCutOff;
}

// On the way through fp32 a narrower format's value is rounded to odd, so only the second rounding
// counts.
template <class Format>
TRUESUM_INLINE typename Format::Element FromDouble(double value) {
  const auto nearest = static_cast<float>(value);
  uint32_t bits = BitsOfFloat(nearest);
  if (Format::kPerWord > 1 && nearest != value)
    bits = (bits - (fabs(nearest) > fabs(value) ? 1 : 0)) | 1;
  return FromFloat<Format>(FloatOfBits(bits));
}

// Makes the passes that BoundedSum::Refine describes, and returns whether element i is proven.
template <class Format, class Table, class Element = typename Format::Element>
TRUESUM_INLINE bool SumInDoubles(const Table& addends, int i, Divisor divisor, Element* result) {
  constexpr int kMost = Table::kMost;
  constexpr int kPasses = 2 * kMost;
  static_assert(kMost <= 16);
  if (addends.count > kMost) return false;
  double terms[kMost];
  TRUESUM_UNROLL
  for (int n = 0; n < kMost; ++n) {
    terms[n] = n < addends.count ? double{ToFloat<Format>(addends.template At<Element>(n, i))} *
                                       addends.ScalarAt(n)
                                 : -0.0;
  }
  TRUESUM_NO_UNROLL
  for (int pass = 0; pass < kPasses; ++pass) {
    double errors = 0;
    double sizes = 0;
    TRUESUM_UNROLL
    for (int n = 1; n < kMost; ++n) {
      const double sum = AddNearest(terms[n - 1], terms[n]);
      terms[n - 1] = ErrorOfSum(terms[n - 1], terms[n], sum);
      terms[n] = sum;
      errors += terms[n - 1];
      sizes += fabs(terms[n - 1]);
    }
    double sum = terms[kMost - 1];
    if (!std::isfinite(sum)) {
      *result = FromFloat<Format>(static_cast<float>(sum));
      return true;
    }
    // This is over twice what adding up the errors, and then this, can have lost.
    const double slack = sizes * 0x1p-48;
    const uint64_t bits = ShortSumToOdd(sum, errors - slack);
    if (bits != ShortSumToOdd(sum, errors + slack)) continue;
    memcpy(&sum, &bits, sizeof sum);
    *result =
        FromDouble<Format>(divisor.power_of_two ? sum * divisor.reciprocal : sum / divisor.value);
    return true;
  }
  return false;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_SUM_IN_DOUBLES_H_
