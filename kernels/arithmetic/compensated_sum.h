// The fast accumulator of fp32. Nearly every addition rounds, so each element is a Compensated sum.
// The exact sum lies between its head plus either bound on the errors. Each of those is a single
// addition, and so is correctly rounded. Nothing here needs fp64, which is slow on most GPUs.

#ifndef TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_

#include "kernels/arithmetic/bounds.h"
#include "kernels/arithmetic/formats.h"

namespace truesum {

class CompensatedSum {
 public:
  TRUESUM_INLINE explicit CompensatedSum(const Vector& first = Repeat(kFloatSignBit)) {
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) sums_[i] = {FloatOfBits(first.words[i]), {0, 0}};
  }

  TRUESUM_INLINE explicit CompensatedSum(const Compensated* sums)
      : sums_{sums[0], sums[1], sums[2], sums[3]} {}

  TRUESUM_INLINE_ON_GPU void Add(const Vector& v) {
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) sums_[i].Add(FloatOfBits(v.words[i]));
  }

  TRUESUM_INLINE_ON_GPU void Add(const Vector& v, float scalar) {
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) sums_[i].Add(FloatOfBits(v.words[i]), scalar);
  }

  // No infinity or NaN is proven, since an overflow on the way looks the same.
  TRUESUM_INLINE_ON_GPU uint32_t Round(const Divisor& divisor, Vector* result) const {
    uint32_t unproven = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Compensated& sum = sums_[i];
      Mean mean = MeanOf(sum, divisor);
      // Adding zeros would turn a sum of negative zeros positive.
      if (sum.head == 0 && sum.errors.lower == 0 && sum.errors.upper == 0)
        mean = {sum.head, {-0.0F, -0.0F}, 1};
      const uint32_t lower = BitsOfFloat(FmaNearest(mean.rest.lower, mean.weight, mean.head));
      result->words[i] = BitsOfFloat(FmaNearest(mean.rest.upper, mean.weight, mean.head));
      if (lower != result->words[i] || (lower & kFloatInfinity) == kFloatInfinity)
        unproven |= 1U << i;
    }
    return unproven;
  }

  // Settles a sum that has an infinity or NaN, as whole buffers do after an overflow in training.
  template <class Table>
  static TRUESUM_INLINE bool Refine(const Table& addends, int i, const Divisor& /*divisor*/,
                                    uint32_t* result) {
    float sum = 0;
    TRUESUM_NO_UNROLL
    for (int n = 0; n < addends.count; ++n) {
      const float value = FloatOfBits(addends.template At<uint32_t>(n, i));
      const float scalar = addends.ScalarAt(n);
      if (!std::isfinite(value) || !std::isfinite(scalar)) sum += value * scalar;
    }
    *result = FromFloat<Fp32>(sum);
    return sum != 0;
  }

 private:
  // A value between head + rest.lower * weight and head + rest.upper * weight.
  struct Mean {
    float head;
    Bounds rest;
    float weight;
  };

  // A quotient that is off by a few steps leaves a remainder that is exactly a float. That joins
  // the errors, whose division is left to the last operation if the reciprocal is exact.
  static TRUESUM_INLINE Mean MeanOf(const Compensated& sum, const Divisor& divisor) {
    if (divisor.value == 1) return {sum.head, sum.errors, 1};
    const auto by = static_cast<float>(divisor.value);
    const float head = MultiplyNearest(sum.head, divisor.reciprocal);
    Bounds rest = sum.errors;
    rest.Add(FmaNearest(-head, by, sum.head));
    if (divisor.power_of_two) return {head, rest, divisor.reciprocal};
    return {head, {DivideDownward(rest.lower, by), DivideUpward(rest.upper, by)}, 1};
  }

  Compensated sums_[4];
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_
