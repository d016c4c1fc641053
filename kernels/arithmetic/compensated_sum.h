// The fast sum of fp32. Nearly every addition rounds, so it keeps what each one lost, and adds
// those errors up twice: rounding down and rounding up. The exact sum lies between the running sum
// plus either. Each of those is a single addition, and so is correctly rounded. Where the two
// agree, that is the answer. Nothing here needs fp64, which is slow on most GPUs.

#ifndef TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"

namespace truesum {

class CompensatedSum {
 public:
  TRUESUM_INLINE explicit CompensatedSum(const Vector& first) {
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) parts_[i] = {FloatOfBits(first.words[i]), 0, 0};
  }

  TRUESUM_INLINE void Add(const Vector& v) {
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) parts_[i].Add(FloatOfBits(v.words[i]));
  }

  // Adds the products with a scalar. A product's error is a float too, unless it underflows.
  TRUESUM_INLINE void Add(const Vector& v, float scalar) {
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float value = FloatOfBits(v.words[i]);
      const float product = MultiplyNearest(value, scalar);
      parts_[i].Add(product);
      parts_[i].AddError(FmaDown(value, scalar, -product), FmaUp(value, scalar, -product));
    }
  }

  // Returns a bit for each element of `result` that is not proven right, as no infinity or NaN is.
  TRUESUM_INLINE uint32_t Round(const Divisor& divisor, Vector* result) const {
    uint32_t unsure = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Part& part = parts_[i];
      Part over = part.Over(divisor);
      // Adding zeros would turn a sum of negative zeros positive.
      if (part.sum == 0 && part.lower == 0 && part.upper == 0) over = {part.sum, -0.0F, -0.0F, 1};
      const uint32_t lower = BitsOfFloat(FmaNearest(over.lower, over.weight, over.sum));
      result->words[i] = BitsOfFloat(FmaNearest(over.upper, over.weight, over.sum));
      if (lower != result->words[i] || (lower & kFloatInfinity) == kFloatInfinity)
        unsure |= 1U << i;
    }
    return unsure;
  }

 private:
  // A value between sum + lower * weight and sum + upper * weight.
  struct Part {
    float sum;
    float lower;
    float upper;
    float weight = 1;

    TRUESUM_INLINE void Add(float value) {
      const float next = AddNearest(sum, value);
      const float error = ErrorOfSum(sum, value, next);
      AddError(error, error);
      sum = next;
    }

    TRUESUM_INLINE void AddError(float least, float most) {
      lower = AddDown(lower, least);
      upper = AddUp(upper, most);
    }

    // A quotient that is off by a few steps leaves a remainder that is exactly a float. That joins
    // the errors, whose division is left to the last operation if the reciprocal is exact.
    TRUESUM_INLINE Part Over(const Divisor& divisor) const {
      if (divisor.value == 1) return *this;
      const auto by = static_cast<float>(divisor.value);
      Part over = {MultiplyNearest(sum, divisor.reciprocal), lower, upper, divisor.reciprocal};
      const float remainder = FmaNearest(-over.sum, by, sum);
      over.AddError(remainder, remainder);
      if ((divisor.value & (divisor.value - 1)) == 0) return over;
      return {over.sum, DivideDownward(over.lower, by), DivideUpward(over.upper, by)};
    }
  };

  Part parts_[4];
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_COMPENSATED_SUM_H_
