// The host's fast accumulator of unscaled sums. Directed rounding is slow there, so it adds to
// nearest in SIMD registers of fp32, and notes each addition that was not exact. It needs the
// default floating-point environment.

#ifndef TRUESUM_KERNELS_ARITHMETIC_SIMD_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_SIMD_SUM_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/machine.h"

#ifndef __CUDACC__
#include "kernels/machine/wide_vectors.h"
#endif

namespace truesum {

template <class Format>
constexpr bool kHasSimdSum = kLockstepThreads == 1 && Format::kConvertsInSimd;

template <class Format>
class SimdSum;

#ifndef __CUDACC__
template <class Lane, size_t kBytes = sizeof(Vector)>
struct Simd {
  using Type __attribute__((vector_size(kBytes))) = Lane;
};

template <class Format>
class SimdSum {
 public:
  TRUESUM_INLINE explicit SimdSum(const Vector& first = Repeat(Format::kIdentityWord)) {
    Unpack(first, sums_);
    TRUESUM_UNROLL
    for (int i = 0; i < kPerWord; ++i) exact_[i] = sums_[i] == sums_[i];  // It is false for a NaN.
  }

  // Taking the larger addend from the rounded sum is exact, so it shows any loss. Overflow,
  // infinities and NaN fail the comparison too.
  TRUESUM_INLINE void Add(const Vector& v) {
    Floats addends[kPerWord];
    Unpack(v, addends);
    TRUESUM_UNROLL
    for (int i = 0; i < kPerWord; ++i) {
      const Floats next = sums_[i] + addends[i];
      exact_[i] &= (next - sums_[i] == addends[i]) & (next - addends[i] == sums_[i]);
      sums_[i] = next;
    }
  }

  // A rounding boundary times the divisor is an fp32, so the fp32 quotient lands on a boundary only
  // if the true one does.
  TRUESUM_INLINE uint32_t Round(const Divisor& divisor, Vector* result) const {
    Floats quotients[kPerWord];
    Masks all = exact_[0];
    TRUESUM_UNROLL
    for (int i = 0; i < kPerWord; ++i) {
      quotients[i] = divisor.value == 1 ? sums_[i] : sums_[i] / static_cast<float>(divisor.value);
      all &= exact_[i];
    }
    Words words;
    Format::Pack(quotients, &words);
    memcpy(result, &words, sizeof words);
    const auto halves = reinterpret_cast<Simd<uint64_t>::Type>(all);
    if (__builtin_expect((halves[0] & halves[1]) == ~uint64_t{0}, 1)) return 0;
    uint32_t unproven = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < 4 * kPerWord; ++i)
      unproven |= ~exact_[i % kPerWord][i / kPerWord] & 1U << i;
    return unproven;
  }

  // On the host, integers are quicker than a second try.
  template <class Table>
  static bool Refine(const Table& /*addends*/, int /*i*/, const Divisor& /*divisor*/,
                     void* /*result*/) {
    return false;
  }

  static TRUESUM_INLINE Vector OfTwo(const Vector& a, const Vector& b, const Divisor& divisor) {
    Vector sum;
    SumOfTwo<sizeof sum>(&a, &b, divisor, &sum);
    return sum;
  }

  // A span is a long run of whole cache lines. One thread sums two spans best with wide vectors.
  static constexpr uint32_t kLineVectors = 4;
  static bool CanSumSpans() { return HasWideVectors(); }

  // `sums` may be `own`. With kReply, the sums replace `theirs` too. That span lies in another
  // core's cache, which is further away than the processor prefetches by itself.
  template <bool kReply>
  TRUESUM_WIDE_VECTORS static void SumSpans(const void* own, Vector* theirs, uint32_t vectors,
                                            Divisor divisor, void* sums) {
    constexpr uint32_t kAhead = 128;
    for (uint32_t line = 0; line < kAhead && line < vectors; line += kLineVectors) {
      __builtin_prefetch(theirs + line, kReply);
    }
    for (uint32_t line = 0; line < vectors; line += kLineVectors) {
      if (line + kAhead < vectors) __builtin_prefetch(theirs + line + kAhead, kReply);
      for (size_t at = line; at < line + kLineVectors; at += 2) {
        Simd<char, 2 * sizeof(Vector)>::Type sum;
        SumOfTwo<sizeof sum>(static_cast<const char*>(own) + at * sizeof(Vector), theirs + at,
                             divisor, &sum);
        memcpy(static_cast<char*>(sums) + at * sizeof(Vector), &sum, sizeof sum);
        if (kReply) memcpy(theirs + at, &sum, sizeof sum);
      }
    }
  }

 private:
  static constexpr int kPerWord = Format::kPerWord;
  using Floats = Simd<float>::Type;
  using Words = Simd<uint32_t>::Type;
  using Masks = Simd<int32_t>::Type;

  static TRUESUM_INLINE void Unpack(const Vector& v, Floats* floats) {
    Words words;
    memcpy(&words, &v, sizeof words);
    Format::Unpack(words, floats);
  }

  // The sum or mean of two needs no check, as bounded_sum.h explains. This finds NaNs with a
  // shift, since GCC splits a comparison into scalars if only the caller has registers that wide.
  template <size_t kBytes>
  static TRUESUM_INLINE void SumOfTwo(const void* a, const void* b, const Divisor& divisor,
                                      void* sums) {
    using Signed = std::make_signed_t<typename Format::Element>;
    typename Simd<uint32_t, kBytes>::Type words;
    typename Simd<float, kBytes>::Type x[kPerWord], y[kPerWord];
    memcpy(&words, a, kBytes);
    Format::Unpack(words, x);
    memcpy(&words, b, kBytes);
    Format::Unpack(words, y);
    TRUESUM_UNROLL
    for (int i = 0; i < kPerWord; ++i) x[i] = x[i] * divisor.reciprocal + y[i] * divisor.reciprocal;
    Format::Pack(x, &words);
    auto result = reinterpret_cast<typename Simd<Signed, kBytes>::Type>(words);
    const auto magnitudes = result & Signed{Format::kMagnitudeBits};
    const auto is_nan = (Signed{Format::kInfinity} - magnitudes) >> (8 * sizeof(Signed) - 1);
    result = (result & ~is_nan) | (is_nan & Signed{Format::kNan});
    memcpy(sums, &result, kBytes);
  }

  Floats sums_[kPerWord];  // Register i holds element i of each word.
  Masks exact_[kPerWord];
};
#endif

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_SIMD_SUM_H_
