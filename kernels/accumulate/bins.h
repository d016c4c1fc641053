// The order-free accumulator of one element, after Demmel and Nguyen's binned sums.
//
// The range of fp32 is cut into bins of 14 bits, at fixed places, so every addend has a signed
// digit in each bin. An accumulator sums the digits of three bins: the top one that any addend has
// reached, and the two below. No carry passes between them. Dropping a bin, when a larger addend
// comes, therefore leaves what would be there had that addend come first.

#ifndef TRUESUM_KERNELS_ACCUMULATE_BINS_H_
#define TRUESUM_KERNELS_ACCUMULATE_BINS_H_

#include "kernels/accumulate/jobs.h"
#include "kernels/accumulate/magnitude.h"

namespace truesum::ops {

class Bins {
 public:
  Bins() = default;

  // Each word holds a sum, above two bits of the top bin's number.
  static TRUESUM_INLINE Bins Unpack(const PackedBins& packed) {
    const uint32_t* words = packed.words;
    return {(words[0] & 3) | (words[1] & 3) << 2 | (words[2] & 3) << 4,
            static_cast<int32_t>(words[0]) >> 2, static_cast<int32_t>(words[1]) >> 2,
            static_cast<int32_t>(words[2]) >> 2};
  }

  // A graph's replays can bring more addends than were counted. A sum that overflows becomes NaN.
  TRUESUM_INLINE PackedBins Pack() const {
    const auto biased = [](int32_t sum) { return static_cast<uint32_t>(sum) + (1U << 29); };
    const bool fits = (biased(high_) | biased(middle_) | biased(low_)) < 1U << 30;
    const Bins bins = fits ? *this : NotFinite(true, true);
    return {{static_cast<uint32_t>(bins.high_) << 2 | (bins.top_ & 3),
             static_cast<uint32_t>(bins.middle_) << 2 | (bins.top_ >> 2 & 3),
             static_cast<uint32_t>(bins.low_) << 2 | bins.top_ >> 4}};
  }

  TRUESUM_INLINE Bins operator+(const Bins& other) const {
    const uint32_t top = Larger(top_, other.top_);
    const Bins a = RaisedTo(top);
    const Bins b = other.RaisedTo(top);
    return {top, a.high_ + b.high_, a.middle_ + b.middle_, a.low_ + b.low_};
  }

  // Several addends share the work of finding the top bin and raising the sums to it.
  template <int kCount>
  TRUESUM_INLINE Bins Plus(const float (&addends)[kCount]) const {
    uint32_t largest_bits = 0;
    TRUESUM_UNROLL
    for (const float addend : addends)
      largest_bits = Larger(largest_bits, BitsOfFloat(addend) & Fp32::kMagnitudeBits);
    const Magnitude largest = Magnitude::Of(FloatOfBits(largest_bits));
    if (!largest.IsFinite()) return *this + NotFiniteIn(addends);
    const Bins raised = RaisedTo(Larger(top_, (largest.exponent + kLeadingBit) / kDigitBits));

    // These sum each addend's first digit, its first two and all three, modulo 2^32.
    uint32_t one = 0;
    uint32_t two = 0;
    uint32_t three = 0;
    const uint32_t lowest_bit = kDigitBits * raised.top_ + 32 - kDigitBits;
    TRUESUM_UNROLL
    for (const float addend : addends) {
      const Magnitude magnitude = Magnitude::Of(addend);
      const uint32_t shift = lowest_bit - magnitude.exponent;
      const uint64_t digits = uint64_t{magnitude.significand} << 32 >> (shift < 63 ? shift : 63);
      const auto sign = static_cast<uint32_t>(static_cast<int32_t>(BitsOfFloat(addend)) >> 31 | 1);
      one += sign * static_cast<uint32_t>(digits >> 2 * kDigitBits);
      two += sign * static_cast<uint32_t>(digits >> kDigitBits);
      three += sign * static_cast<uint32_t>(digits);
    }
    return {raised.top_, raised.high_ + static_cast<int32_t>(one),
            raised.middle_ + static_cast<int32_t>(two - (one << kDigitBits)),
            raised.low_ + static_cast<int32_t>(three - (two << kDigitBits))};
  }

  TRUESUM_INLINE uint32_t top() const { return top_; }

  // The sum, in units of the lowest bin under `top`. Carries are safe once no bin will be dropped,
  // so accumulators that agree on their final top can be merged by adding these.
  TRUESUM_INLINE int64_t IntegerAt(uint32_t top) const {
    constexpr int64_t kBase = 1 << kDigitBits;
    const Bins bins = RaisedTo(top);
    return (bins.high_ * kBase + bins.middle_) * kBase + bins.low_;
  }

  // Rounds such an integer once, to nearest even.
  template <class Format>
  static TRUESUM_INLINE typename Format::Element Round(int64_t integer, uint32_t top) {
    if (top >= kNotFiniteTop) {
      const bool positive = integer >> 2 * kDigitBits != 0;
      const bool negative = integer % (1 << 2 * kDigitBits) != 0;
      if (positive && negative) return Format::kNan;
      return Format::kInfinity | (negative ? Format::kSignBit : 0);
    }
    const float units =
        std::is_same_v<Format, Fp32> ? static_cast<float>(integer) : RoundToOdd(integer);
    // The unit may be too small for an fp32. Scaling loses no bit, as a sum is a multiple of the
    // smallest subnormal.
    const int exponent = kDigitBits * (static_cast<int>(top) - 1) + Fp32::kUnitExponent;
    return FromFloat<Format>(units * PowerOfTwo(exponent / 2) *
                             PowerOfTwo(exponent - exponent / 2));
  }

 private:
  static constexpr int kDigitBits = 14;
  static constexpr uint32_t kDigitMask = (1U << kDigitBits) - 1;
  static_assert(kMostAccumulated * kDigitMask < 1 << 29, "A sum has 30 bits with its sign.");
  // Where the leading bit of the smallest normal number lies, from the start of bin 0.
  static constexpr uint32_t kLeadingBit = Fp32::kFractionBits - kDigitBits;
  // Finite addends have the tops 0 to 18, so this one drops all their bins.
  static constexpr uint32_t kNotFiniteTop = 21;

  TRUESUM_INLINE Bins(uint32_t top, int32_t high, int32_t middle, int32_t low)
      : top_(top), high_(high), middle_(middle), low_(low) {}

  // One sum counts the positive infinities, and another the negative ones. A NaN counts as both.
  static TRUESUM_INLINE Bins NotFinite(bool positive, bool negative) {
    return {kNotFiniteTop, positive ? 1 : 0, 0, negative ? 1 : 0};
  }

  template <int kCount>
  static TRUESUM_INLINE Bins NotFiniteIn(const float (&addends)[kCount]) {
    constexpr float kLargest = 0x1.FFFFFEp127F;
    bool positive = false;
    bool negative = false;
    TRUESUM_UNROLL
    for (const float addend : addends) {
      positive |= !(addend <= kLargest);
      negative |= !(addend >= -kLargest);
    }
    return NotFinite(positive, negative);
  }

  static TRUESUM_INLINE uint32_t Larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

  TRUESUM_INLINE Bins RaisedTo(uint32_t top) const {
    const auto at = [steps = top - top_](uint32_t count, int32_t sum, int32_t otherwise) {
      return steps == count ? sum : otherwise;
    };
    return {top, at(0, high_, 0), at(0, middle_, at(1, high_, 0)),
            at(0, low_, at(1, middle_, at(2, high_, 0)))};
  }

  static TRUESUM_INLINE float PowerOfTwo(int exponent) {
    return FloatOfBits(static_cast<uint32_t>(exponent + 127) << Fp32::kFractionBits);
  }

  // An inexact result gets an odd last bit, so that a second rounding, to fewer bits, sees no tie.
  static TRUESUM_INLINE float RoundToOdd(int64_t integer) {
    const auto nearest = static_cast<float>(integer);
    const int64_t excess = static_cast<int64_t>(nearest) - integer;
    if (excess == 0) return nearest;
    const bool too_long = (excess > 0) == (integer > 0);
    return FloatOfBits((BitsOfFloat(nearest) - (too_long ? 1 : 0)) | 1);
  }

  uint32_t top_;
  int32_t high_;
  int32_t middle_;
  int32_t low_;
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_BINS_H_
