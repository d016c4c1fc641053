// The fast sum of types narrower than fp32. It adds in fp32 twice, once rounding down and once
// rounding up. The exact sum lies between the two, and rounding is monotonic. So where both round
// to one value, that is the answer.

#ifndef TRUESUM_KERNELS_ARITHMETIC_BOUNDED_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_BOUNDED_SUM_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"

namespace truesum {

template <class Format>
class BoundedSum {
 public:
  using Element = typename Format::Element;
  static_assert(Format::kFractionBits <= 10, "fp32 must be more than twice as precise");
  static constexpr bool kRefines = true;

  TRUESUM_INLINE explicit BoundedSum(const Vector& first) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) lower_[i] = upper_[i] = FloatAt<Format>(first, i);
  }

  // Adds a float to each element.
  TRUESUM_INLINE void Add(const float (&floats)[kPerVector<Element>]) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      lower_[i] = AddDown(lower_[i], floats[i]);
      upper_[i] = AddUp(upper_[i], floats[i]);
    }
  }

  TRUESUM_INLINE void Add(const Vector& v) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      lower_[i] = AddDown(lower_[i], FloatAt<Format>(v, i));
      upper_[i] = AddUp(upper_[i], FloatAt<Format>(v, i));
    }
  }

  // Adds the products with a scalar, which are not rounded.
  TRUESUM_INLINE void Add(const Vector& v, float scalar) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      lower_[i] = FmaDown(FloatAt<Format>(v, i), scalar, lower_[i]);
      upper_[i] = FmaUp(FloatAt<Format>(v, i), scalar, upper_[i]);
    }
  }

  // Returns a bit for each element of `result` that is not proven right. The result comes from the
  // upper bound, because rounding down would give x - x the wrong sign.
  TRUESUM_INLINE uint32_t Round(const Divisor& divisor, Vector* result) const {
    bool exact = true;
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) exact &= lower_[i] == upper_[i];
    // The usual case passes all that follows with one jump.
    *result = Quotients(upper_, {1, divisor.reciprocal});
    if (__builtin_expect(exact && IsPowerOfTwo(divisor), 1)) return 0;
    if (!IsPowerOfTwo(divisor)) *result = Quotients(upper_, divisor);
    if (exact) return 0;

    const Vector lower = Quotients(lower_, divisor);
    uint32_t unsure = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      const uint32_t changed = lower.words[i / kPerWord] ^ result->words[i / kPerWord];
      const uint32_t mask = kElementMask << i % kPerWord * kElementBits;
      if ((changed & mask) != 0 && lower_[i] != upper_[i]) unsure |= 1U << i;
    }
    return unsure;
  }

  // Takes a closer look at one element, whose terms are multiples of 2^-133 and not all -0.
  // Returns whether `result` is now proven right. Each pass applies Knuth's two-sum along the
  // terms, which keeps their exact sum but leaves all terms except the last as rounding errors. The
  // bounds on those errors close in: one pass settles a tie, and each cancellation takes one more.
  template <int kCount, class Term>
  static TRUESUM_INLINE bool Refine(Term term, const Divisor& divisor, Element* result) {
    // Scaled down, no finite sum overflows. fp32 has 16 bits to spare below the terms. Five of them
    // go to this, and five to telling a mean from a tie.
    constexpr float kScale = 32;
    constexpr int kPasses = 16;
    static_assert(kCount <= 16);
    float terms[kCount];
    TRUESUM_UNROLL
    for (int n = 0; n < kCount; ++n) terms[n] = MultiplyNearest(term(n), 1 / kScale);
    TRUESUM_NO_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      float lower = 0;
      float upper = 0;
      TRUESUM_UNROLL
      for (int n = 1; n < kCount; ++n) {
        const float sum = AddNearest(terms[n - 1], terms[n]);
        terms[n - 1] = ErrorOfSum(terms[n - 1], terms[n], sum);
        terms[n] = sum;
        lower = AddDown(lower, terms[n - 1]);
        upper = AddUp(upper, terms[n - 1]);
      }
      const float sum = terms[kCount - 1];
      const auto bound = [&](float errors) {
        const float total = std::isfinite(sum) ? AddToOdd(sum, errors) : sum;
        return MultiplyNearest(
            Corrected(MultiplyNearest(total, divisor.reciprocal), total, divisor), kScale);
      };
      const float bounds[kPerWord] = {bound(lower), bound(upper)};
      uint32_t both = 0;
      Format::Pack(bounds, &both);
      *result = static_cast<Element>(both);
      if (*result == both >> kElementBits) return true;
    }
    return false;
  }

  // The sum or mean of two needs no check. fp32 is more than twice as precise as the format, so
  // rounding to it first never changes the result. Halving first is exact, and cannot overflow.
  static TRUESUM_INLINE Vector OfTwo(const Vector& a, const Vector& b, const Divisor& divisor) {
    float sums[kElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      sums[i] = FmaNearest(FloatAt<Format>(a, i), divisor.reciprocal,
                           MultiplyNearest(FloatAt<Format>(b, i), divisor.reciprocal));
    }
    return Packed(sums);
  }

 private:
  static constexpr int kElements = kPerVector<Element>;
  static constexpr int kPerWord = Format::kPerWord;
  static constexpr int kElementBits = 32 / kPerWord;
  static constexpr uint32_t kElementMask = Format::kSignBit | Format::kMagnitudeBits;

  // An inexact sum becomes its odd neighbour, which is on the same side of every rounding boundary.
  static TRUESUM_INLINE float AddToOdd(float a, float b) {
    const float down = AddDown(a, b);
    return (BitsOfFloat(down) & 1) != 0 ? down : AddUp(a, b);
  }

  // A rounding boundary times the divisor is an fp32, so an fp32 quotient lands on a boundary only
  // if the true one does. One Newton step brings the product with the reciprocal that close.
  static TRUESUM_INLINE float Corrected(float quotient, float sum, const Divisor& divisor) {
    // fminf drops the NaN that an infinite sum gives here.
    const float excess =
        fminf(FmaNearest(quotient, static_cast<float>(divisor.value), -sum), 3e38F);
    return FmaNearest(-excess, divisor.reciprocal, quotient);
  }

  static TRUESUM_INLINE Vector Packed(const float* floats) {
    Vector v;
    TRUESUM_UNROLL
    for (int i = 0; i < 4; ++i) Format::Pack(floats + i * kPerWord, &v.words[i]);
    return v;
  }

  static TRUESUM_INLINE bool IsPowerOfTwo(const Divisor& divisor) {
    return Format::kBrief || (divisor.value & (divisor.value - 1)) == 0;
  }

  static TRUESUM_INLINE Vector Quotients(const float* sums, const Divisor& divisor) {
    float quotients[kElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) quotients[i] = MultiplyNearest(sums[i], divisor.reciprocal);
    if (!IsPowerOfTwo(divisor)) {
      TRUESUM_UNROLL
      for (int i = 0; i < kElements; ++i) quotients[i] = Corrected(quotients[i], sums[i], divisor);
    }
    return Packed(quotients);
  }

  float lower_[kElements];
  float upper_[kElements];
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_BOUNDED_SUM_H_
