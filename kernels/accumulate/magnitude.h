// An fp32's absolute value as integers, and the types that widen to an fp32.

#ifndef TRUESUM_KERNELS_ACCUMULATE_MAGNITUDE_H_
#define TRUESUM_KERNELS_ACCUMULATE_MAGNITUDE_H_

#include "kernels/arithmetic/formats.h"

namespace truesum::ops {

// A finite value is significand * 2^exponent times the smallest subnormal.
struct Magnitude {
  static TRUESUM_INLINE Magnitude Of(float value) {
    const uint32_t bits = BitsOfFloat(value) & Fp32::kMagnitudeBits;
    const int32_t below_field = static_cast<int32_t>(bits >> Fp32::kFractionBits) - 1;
    const auto exponent = static_cast<uint32_t>(below_field > 0 ? below_field : 0);
    return {bits - (exponent << Fp32::kFractionBits), exponent};
  }

  TRUESUM_INLINE bool IsFinite() const { return exponent < 254; }
  TRUESUM_INLINE bool IsNan() const {
    return !IsFinite() && significand != 1U << Fp32::kFractionBits;
  }

  uint32_t significand;
  uint32_t exponent;
};

// Calls work(format), on the host, for bf16, fp16 or fp32.
template <class Work>
void WithGradientFormat(Type type, const Work& work) {
  if (type == Type::kBf16) return work(FormatOf<Type::kBf16>());
  if (type == Type::kFp16) return work(FormatOf<Type::kFp16>());
  return work(Fp32());
}

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_MAGNITUDE_H_
