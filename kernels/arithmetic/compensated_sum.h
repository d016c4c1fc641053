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
    if (__builtin_expect(divisor.power_of_two && RoundsPlainly(divisor, result), 1)) return 0;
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
  // The usual case: the bounds round alike, and dividing that by a power of two is exact.
  TRUESUM_INLINE bool RoundsPlainly(const Divisor& divisor, Vector* result) const {
    bool plainly = true;
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Compensated& sum = sums_[i];
      const float upper = AddNearest(sum.head, sum.errors.upper);
      const float mean = MultiplyNearest(upper, divisor.reciprocal);
      plainly &= AddNearest(sum.head, sum.errors.lower) == upper;
      plainly &= FmaNearest(mean, divisor.value, -upper) == 0;
      result->words[i] = BitsOfFloat(sum.head == upper && upper == 0 ? sum.head : mean);
    }
    return plainly;
  }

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
    return {head, {Quotient(rest.lower, divisor).lower, Quotient(rest.upper, divisor).upper}, 1};
  }

  // Ties are common, so the bounds must meet if the quotient is a float. A Newton step finds that.
  static TRUESUM_INLINE Bounds Quotient(float value, const Divisor& divisor) {
    const auto by = static_cast<float>(divisor.value);
    const float rough = MultiplyNearest(value, divisor.reciprocal);
    const float near = FmaNearest(FmaNearest(-rough, by, value), divisor.reciprocal, rough);
    const float more = MultiplyNearest(2, divisor.reciprocal);
    return {FmaDown(fminf(FmaDown(-near, by, value), 0), more, near),
            FmaUp(fmaxf(FmaUp(-near, by, value), 0), more, near)};
  }

  Compensated sums_[4];
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_
