// The fast accumulator of types narrower than fp32, which keeps Bounds for each element.

#ifndef TRUESUM_KERNELS_ARITHMETIC_BOUNDED_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_BOUNDED_SUM_H_

#include "kernels/arithmetic/bounds.h"
#include "kernels/arithmetic/formats.h"

namespace truesum {

template <class Format>
class BoundedSum {
 public:
  using Element = typename Format::Element;
  static constexpr int kElements = kPerVector<Element>;

  TRUESUM_INLINE explicit BoundedSum(const Vector& first = Repeat(Format::kIdentityWord)) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i)
      bounds[i].lower = bounds[i].upper = FloatAt<Format>(first, i);
  }

  TRUESUM_INLINE_ON_GPU void Add(const Vector& v) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) bounds[i].Add(FloatAt<Format>(v, i));
  }

  TRUESUM_INLINE_ON_GPU void Add(const Vector& v, float scalar) {
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) bounds[i].Add(FloatAt<Format>(v, i), scalar);
  }

  // The result comes from the upper bound, because rounding down would give x - x the wrong sign.
  TRUESUM_INLINE_ON_GPU uint32_t Round(const Divisor& divisor, Vector* result) const {
    static_assert(Format::kFractionBits <= 10, "fp32 must be more than twice as precise");
    bool exact = true;
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) exact &= bounds[i].lower == bounds[i].upper;
    // The usual case passes all that follows with one jump.
    *result = Quotients<&Bounds::upper>({1, true, divisor.reciprocal});
    if (__builtin_expect(exact && divisor.power_of_two, 1)) return 0;
    if (!divisor.power_of_two) *result = Quotients<&Bounds::upper>(divisor);
    if (exact) return 0;

    const Vector lower = Quotients<&Bounds::lower>(divisor);
    uint32_t unproven = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      const uint32_t changed = lower.words[i / kPerWord] ^ result->words[i / kPerWord];
      const uint32_t mask = kElementMask << i % kPerWord * kElementBits;
      if ((changed & mask) != 0 && bounds[i].lower != bounds[i].upper) unproven |= 1U << i;
    }
    return unproven;
  }

  // Each pass applies Knuth's two-sum along the terms, which keeps their exact sum but leaves all
  // except the last as rounding errors. The bounds on those errors close in: one pass settles a
  // tie, and each cancellation takes one more. The terms must not all be -0.
  template <class Table>
  static TRUESUM_INLINE bool Refine(const Table& addends, int i, const Divisor& divisor,
                                    Element* result) {
    // Scaled down, no finite sum overflows. fp32 has 16 bits to spare below terms that are
    // multiples of 2^-133. Five of them go to this, and five to telling a mean from a tie.
    constexpr float kScale = 32;
    constexpr int kPasses = 16;
    constexpr int kMost = Table::kMost;
    static_assert(kMost <= 16);
    float terms[kMost];
    bool suitable = addends.count <= kMost;
    TRUESUM_UNROLL
    for (int n = 0; n < kMost; ++n) {
      terms[n] = n < addends.count ? ToFloat<Format>(addends.template At<Element>(n, i)) : 0;
      if (Table::kMayScale)
        suitable &= Multiply(n < addends.count ? addends.ScalarAt(n) : 1, &terms[n]);
      terms[n] = MultiplyNearest(terms[n], 1 / kScale);
    }
    TRUESUM_NO_UNROLL
    for (int pass = 0; suitable && pass < kPasses; ++pass) {
      Bounds errors = {0, 0};
      TRUESUM_UNROLL
      for (int n = 1; n < kMost; ++n) {
        const float sum = AddNearest(terms[n - 1], terms[n]);
        terms[n - 1] = ErrorOfSum(terms[n - 1], terms[n], sum);
        terms[n] = sum;
        errors.Add(terms[n - 1]);
      }
      const float sum = terms[kMost - 1];
      const auto bound = [&](float error) {
        const float total = std::isfinite(sum) ? AddToOdd(sum, error) : sum;
        return MultiplyNearest(
            Corrected(MultiplyNearest(total, divisor.reciprocal), total, divisor), kScale);
      };
      const float quotients[kPerWord] = {bound(errors.lower), bound(errors.upper)};
      uint32_t both = 0;
      Format::Pack(quotients, &both);
      *result = static_cast<Element>(both);
      if (*result == both >> kElementBits) return true;
    }
    return false;
  }

  // The sum or mean of two needs no check. fp32 is more than twice as precise as the format, so
  // rounding to it first never changes the result. Halving first is exact, and cannot overflow.
  static TRUESUM_INLINE_ON_GPU Vector OfTwo(const Vector& a, const Vector& b,
                                            const Divisor& divisor) {
    float sums[kElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      sums[i] = FmaNearest(FloatAt<Format>(a, i), divisor.reciprocal,
                           MultiplyNearest(FloatAt<Format>(b, i), divisor.reciprocal));
    }
    return Packed(sums);
  }

  Bounds bounds[kElements];

 private:
  static constexpr int kPerWord = Format::kPerWord;
  static constexpr int kElementBits = 32 / kPerWord;
  static constexpr uint32_t kElementMask = Format::kSignBit | Format::kMagnitudeBits;

  // Returns whether the product is exact and a multiple of 2^-133. That of two narrow values has at
  // most 22 bits, so it is unless it is tiny or overflows.
  static TRUESUM_INLINE bool Multiply(float scalar, float* term) {
    const bool trivial = *term == 0 || scalar == 0;
    *term = MultiplyNearest(*term, scalar);
    return scalar == 1 || (std::isfinite(*term) && (trivial || fabsf(*term) >= 0x1p-110F));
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

  template <float Bounds::* kSide>
  TRUESUM_INLINE Vector Quotients(const Divisor& divisor) const {
    float quotients[kElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i)
      quotients[i] = MultiplyNearest(bounds[i].*kSide, divisor.reciprocal);
    if (!divisor.power_of_two) {
      TRUESUM_UNROLL
      for (int i = 0; i < kElements; ++i)
        quotients[i] = Corrected(quotients[i], bounds[i].*kSide, divisor);
    }
    return Packed(quotients);
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_BOUNDED_SUM_H_
