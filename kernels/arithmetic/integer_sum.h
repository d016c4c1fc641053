// The accumulator that is always right, for the few elements that floating point cannot settle.
//
// Every finite value is a whole number of units, where a unit is the smallest subnormal. The sum is
// kept in integer limbs that overlap, so that carries can wait until the end.

#ifndef TRUESUM_KERNELS_ARITHMETIC_INTEGER_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_INTEGER_SUM_H_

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

// Sums up to 2^32 elements of `Source`. With kProducts it has the range for their products with
// scalars instead, and takes 2^15 of those.
template <class Source, bool kProducts = false>
class IntegerSum {
 public:
  using Element = typename Source::Element;

  // Limb i counts in steps of 2^(i * kLimbBits) units.
  static constexpr int kLimbBits = 16;
  static constexpr int kValueLimbs = (1 << Source::kExponentBits) / kLimbBits;
  static constexpr int kLimbs =
      kProducts ? 2 * kValueLimbs + 32 / kLimbBits : kValueLimbs + (Source::kPerWord == 1 ? 1 : 0);

  IntegerSum() = default;
  TRUESUM_INLINE explicit IntegerSum(Element first) { Add(first); }

  TRUESUM_INLINE void Add(Element value) {
    static_assert(!kProducts);
    common_sign_ &= value;
    if (!IsFinite(value)) not_finite_ += ToFloat<Source>(value);
    Split(value, [&](uint32_t limb, int64_t part) { limbs_[limb] += part; });
  }

  // Calls add(limb, part) for each part of a finite value. Sums of such parts can be kept
  // elsewhere. An fp32 has two, unless it stays `whole`, and then a limb holds only 2^24 of them.
  template <class AddPart>
  static TRUESUM_INLINE void Split(Element value, AddPart add, bool whole = false) {
    const Units units(value);
    const int64_t part = units.significand * (int64_t{1} << units.shift % kLimbBits);
    whole ? add(units.shift / kLimbBits, part) : Spread(units.shift / kLimbBits, part, add);
  }

  // Adds a sum of such parts.
  TRUESUM_INLINE void AddParts(uint32_t limb, int64_t total) {
    Spread(limb, total, [&](uint32_t i, int64_t part) { limbs_[i] += part; });
  }
  TRUESUM_INLINE int64_t& limb(int i) { return limbs_[i]; }

  static TRUESUM_INLINE bool IsFinite(Element bits) {
    return (bits & Source::kMagnitudeBits) <= Source::kLargest;
  }

  TRUESUM_INLINE void Add(Element value, float scalar) {
    static_assert(kProducts && std::is_same_v<Source, Fp32>);
    const Element other = BitsOfFloat(scalar);
    common_sign_ &= value ^ other;
    if (!IsFinite(value) || !IsFinite(other)) not_finite_ += ToFloat<Source>(value) * scalar;
    const Units a(value);
    const Units b(other);
    const int64_t product = int64_t{a.significand} * b.significand;
    AddUnits(product & UINT32_MAX, a.shift + b.shift);
    AddUnits(product >> 32, a.shift + b.shift + 32);
  }

  template <class Result = Source>
  TRUESUM_INLINE uint32_t Round(const Divisor& divisor, typename Result::Element* result) const {
    constexpr int kUnitExponent = (kProducts ? 2 : 1) * Source::kUnitExponent;
    if (not_finite_ != 0) {
      *result = FromFloat<Result>(not_finite_);
    } else if (const Quotient q = Over(divisor.value); q.magnitude != 0) {
      *result = RoundUnits<Result>(q.magnitude, q.scale + kUnitExponent - Result::kUnitExponent) |
                (q.negative ? Result::kSignBit : 0);
    } else {
      *result = common_sign_ != 0 ? Result::kSignBit : 0;
    }
    return 0;
  }

 private:
  // A finite value is significand * 2^shift units.
  struct Units {
    TRUESUM_INLINE explicit Units(uint32_t bits) {
      const uint32_t magnitude = bits & Source::kMagnitudeBits;
      const uint32_t field = magnitude >> Source::kFractionBits;
      shift = field == 0 ? 0 : field - 1;
      const auto size = static_cast<int32_t>(magnitude - (shift << Source::kFractionBits));
      significand = bits != magnitude ? -size : size;
    }

    uint32_t shift;
    int32_t significand;
  };

  // `magnitude` and `scale` are as RoundUnits takes them, but the first is 0 if the sum is.
  struct Quotient {
    uint64_t magnitude;
    int scale;
    bool negative;
  };

  template <class AddPart>
  static TRUESUM_INLINE void Spread(uint32_t limb, int64_t part, AddPart add) {
    if (Source::kPerWord > 1 || limb + 1 == kLimbs) return add(limb, part);
    add(limb, part & ((1 << kLimbBits) - 1));
    add(limb + 1, part >> kLimbBits);
  }

  TRUESUM_INLINE void AddUnits(int64_t significand, uint32_t shift) {
    limbs_[shift / kLimbBits] += significand * (int64_t{1} << shift % kLimbBits);
  }

  // Only the top bits of the sum are divided: enough to round to Source or to a narrower format.
  TRUESUM_OUT_OF_LINE Quotient Over(int divisor) const {
    using Dividend = std::conditional_t<Source::kPerWord == 1, uint64_t, uint32_t>;
    constexpr int kTopBits = sizeof(Dividend) == 4 ? 32 : 62;
    constexpr int64_t kEnough = int64_t{1} << (62 - kLimbBits);
    static_assert(int64_t{kMaxAddends} << (Source::kFractionBits + 4) <= kEnough);
    uint32_t digits[kLimbs];
    int64_t head = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kLimbs; ++i) {
      head += limbs_[i];
      digits[i] = static_cast<uint32_t>(head & ((int64_t{1} << kLimbBits) - 1));
      head >>= kLimbBits;
    }

    // Digits join `head` from the top until it is long enough. The rest only tell whether it is
    // exact.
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

  int64_t limbs_[kLimbs] = {};
  uint32_t common_sign_ = Source::kSignBit;  // Negative addends sum to zero only if all are -0.
  float not_finite_ = 0;                     // The sum of the infinities and NaNs.
};

// Every type's values are floats too, so the products of all share this one.
using ProductSum = IntegerSum<Fp32, true>;

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_INTEGER_SUM_H_
