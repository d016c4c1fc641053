// The exact sum in integers, for the few elements that floating point cannot settle.
//
// Every finite value is a whole number of units, where a unit is the smallest subnormal. The sum is
// kept in limbs that overlap, so that carries can wait until the end.

#ifndef TRUESUM_KERNELS_ARITHMETIC_WIDE_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_WIDE_SUM_H_

#include <cmath>

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/machine.h"

namespace truesum {

// Returns the value nearest to magnitude * 2^scale units. `magnitude` must have three bits more
// than the format's significand, and its last bit must be set if anything was cut off below it.
template <class Format>
TRUESUM_INLINE typename Format::Element RoundUnits(uint64_t magnitude, int scale) {
  const int leading_bit = 63 - CountLeadingZeros(magnitude) + scale;
  const int last_bit =
      leading_bit > Format::kFractionBits ? leading_bit - Format::kFractionBits : 0;
  const int dropped = last_bit - scale;
  if (dropped >= 63) return 0;
  if (Format::kPerWord == 1 && last_bit >= 1 << Format::kExponentBits) return Format::kOverflow;
  const uint64_t below_half = (uint64_t{1} << (dropped - 1)) - 1;
  const auto significand =
      static_cast<uint32_t>((magnitude + below_half + (magnitude >> dropped & 1)) >> dropped);
  // The significand's leading one, or its carry, adds itself to the exponent field.
  const uint32_t bits = (static_cast<uint32_t>(last_bit) << Format::kFractionBits) + significand;
  return bits <= Format::kLargest ? bits : Format::kOverflow;
}

// The top bits of a sum over its divisor: `magnitude` and `scale` are as RoundUnits takes them.
struct Quotient {
  uint64_t magnitude;  // This is 0 if the sum is.
  int scale;
  bool negative;
};

// Limb i counts in steps of 2^(i * kLimbBits) units. Only the top bits of the sum are divided, as a
// Dividend. The result is long enough to round to kFractionBits.
template <int kFractionBits, int kLimbBits, class Dividend, int kLimbs>
TRUESUM_INLINE Quotient DivideLimbs(const int64_t (&limbs)[kLimbs], int divisor) {
  constexpr int kHeadBits = 62 - kLimbBits;
  constexpr int kTopBits = sizeof(Dividend) == 4 ? 32 : 62;
  static_assert(int64_t{kMaxAddends} << (kFractionBits + 4) <= int64_t{1} << kHeadBits,
                "a quotient would be too short to round");
  uint32_t digits[kLimbs];
  int64_t head = 0;
  TRUESUM_UNROLL
  for (int i = 0; i < kLimbs; ++i) {
    head += limbs[i];
    digits[i] = static_cast<uint32_t>(head & ((int64_t{1} << kLimbBits) - 1));
    head >>= kLimbBits;
  }

  // Digits join `head` from the top until it is long enough. The rest only tell whether it is
  // exact.
  constexpr int64_t kEnough = int64_t{1} << kHeadBits;
  int scale = kLimbBits * kLimbs;
  uint32_t rest = 0;
  TRUESUM_UNROLL
  for (int i = kLimbs - 1; i >= 0; --i) {
    if (head > -kEnough && head < kEnough) {
      head = head * (int64_t{1} << kLimbBits) + digits[i];
      scale -= kLimbBits;
    } else {
      rest |= digits[i];
    }
  }
  if (head == 0) return {};
  if (rest != 0) head |= 1;

  const auto magnitude = static_cast<uint64_t>(head < 0 ? -head : head);
  const int zeros = CountLeadingZeros(magnitude);
  const uint64_t normal = magnitude << zeros;
  auto top = static_cast<Dividend>(normal >> (64 - kTopBits));
  bool inexact = static_cast<uint32_t>(normal & (~uint64_t{0} >> kTopBits)) != 0;
  if (divisor != 1) {
    inexact |= top % static_cast<Dividend>(divisor) != 0;
    top /= static_cast<Dividend>(divisor);
  }
  return {top | (inexact ? 1U : 0U), scale + (64 - kTopBits) - zeros, head < 0};
}

// Returns the quotient times 2^scale, rounded once, or `zero` if it is zero.
template <class Format>
TRUESUM_INLINE typename Format::Element RoundQuotient(const Quotient& quotient, int scale,
                                                      uint32_t zero) {
  if (quotient.magnitude == 0) return zero;
  return RoundUnits<Format>(quotient.magnitude, quotient.scale + scale) |
         (quotient.negative ? Format::kSignBit : 0);
}

// A finite value is significand * 2^shift units.
template <class Format>
struct Units {
  TRUESUM_INLINE explicit Units(uint32_t bits) {
    const uint32_t magnitude = bits & Format::kMagnitudeBits;
    const uint32_t field = magnitude >> Format::kFractionBits;
    shift = field == 0 ? 0 : field - 1;
    const auto size = static_cast<int32_t>(magnitude - (shift << Format::kFractionBits));
    significand = bits != magnitude ? -size : size;
  }

  uint32_t shift;
  int32_t significand;
};

// Returns the sum of `count` values that lie `stride` elements apart, over `divisor`, rounded once.
// The plain kernels use this, which is much shorter than WideSumOfProducts.
template <class Format, class Element = typename Format::Element>
TRUESUM_INLINE Element WideSum(const Element* values, int64_t stride, int count, int divisor) {
  int64_t limbs[DivideUp(1 << Format::kExponentBits, 32)] = {};
  uint32_t infinity = 0;
  uint32_t common_bits = Format::kSignBit;  // Negative addends sum to zero only if all are -0.
  for (int i = 0; i < count; ++i) {
    const uint32_t bits = values[i * stride];
    const uint32_t magnitude = bits & Format::kMagnitudeBits;
    common_bits &= bits;
    if (magnitude >= Format::kInfinity) {
      if (magnitude != Format::kInfinity || (infinity != 0 && infinity != bits))
        return Format::kNan;
      infinity = bits;
    }
    const Units<Format> units(bits);
    limbs[units.shift / 32] +=
        int64_t{units.significand} * int64_t{uint32_t{1} << units.shift % 32};
  }
  if (infinity != 0) return infinity;
  return RoundQuotient<Format>(DivideLimbs<Format::kFractionBits, 32, uint32_t>(limbs, divisor), 0,
                               common_bits);
}

// An exact sum of products of finite floats. Every type's values are floats too, so all share it.
class ProductSum {
 public:
  using Fp32 = FormatOf<Type::kFp32>;
  static constexpr int kUnitExponent = 2 * Fp32::kUnitExponent;

  TRUESUM_OUT_OF_LINE void Clear() {
    for (int64_t& limb : limbs_) limb = 0;
  }

  TRUESUM_OUT_OF_LINE void Add(float value, float scalar) {
    const Units<Fp32> a(BitsOfFloat(value));
    const Units<Fp32> b(BitsOfFloat(scalar));
    const int64_t product = int64_t{a.significand} * b.significand;
    const uint32_t shift = a.shift + b.shift;
    const int64_t step = int64_t{1} << shift % kLimbBits;
    limbs_[shift / kLimbBits] += (product & UINT32_MAX) * step;
    limbs_[shift / kLimbBits + 32 / kLimbBits] += (product >> 32) * step;
  }

  TRUESUM_OUT_OF_LINE Quotient Over(int divisor) const {
    return DivideLimbs<Fp32::kFractionBits, kLimbBits, uint64_t>(limbs_, divisor);
  }

 private:
  static constexpr int kLimbBits = 16;
  int64_t limbs_[(2 << Fp32::kExponentBits) / kLimbBits + 2];
};

// Returns the sum of the products that for_each(work) gives to work(value, scalar), over `divisor`,
// rounded once.
template <class Format, class ForEach>
TRUESUM_INLINE typename Format::Element WideSumOf(ForEach for_each, int divisor) {
  // This comes first, because after an overflow in training whole buffers are not finite.
  uint32_t common_sign = kFloatSignBit;
  float not_finite = 0;
  for_each([&](float value, float scalar) {
    common_sign &= BitsOfFloat(value) ^ BitsOfFloat(scalar);
    if (!std::isfinite(value) || !std::isfinite(scalar)) not_finite += value * scalar;
  });
  if (not_finite != 0) return FromFloat<Format>(not_finite);

  ProductSum sum;
  sum.Clear();
  for_each([&](float value, float scalar) { sum.Add(value, scalar); });
  return RoundQuotient<Format>(sum.Over(divisor), ProductSum::kUnitExponent - Format::kUnitExponent,
                               common_sign != 0 ? Format::kSignBit : 0);
}

// The scalars of a sum, which lie `stride` floats apart. Without any, each is 1.
struct Factors {
  const float* first = nullptr;
  int64_t stride = 1;

  TRUESUM_INLINE float operator[](int i) const { return first != nullptr ? first[i * stride] : 1; }
};

// Does what WideSum does for any format, with each value times its scalar.
template <class Format, class Element = typename Format::Element>
TRUESUM_INLINE Element WideSumOfProducts(const Element* values, int64_t stride, int count,
                                         Factors scalars, int divisor) {
  const auto for_each = [&](auto work) {
    TRUESUM_NO_UNROLL
    for (int i = 0; i < count; ++i) work(ToFloat<Format>(values[i * stride]), scalars[i]);
  };
  return WideSumOf<Format>(for_each, divisor);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_WIDE_SUM_H_
