// The sum of |x|^power over any number of elements, in fixed point, so that no order changes it.
//
// The sum is an array of words, each worth 2^16 of the one before, and then the counts of infinite
// and NaN terms. A chunk of terms is added up a word at a time, without carries. Those totals go
// into the sum in pieces of 16 bits, so its words have room for 2^45 chunks, from all ranks.

#ifndef TRUESUM_KERNELS_ACCUMULATE_POWER_SUM_H_
#define TRUESUM_KERNELS_ACCUMULATE_POWER_SUM_H_

#include <cmath>

#include "kernels/accumulate/jobs.h"
#include "kernels/accumulate/magnitude.h"

namespace truesum::ops::power_sum {

constexpr int kChunkElements = 1 << 15;
constexpr int kWordBits = 16;
constexpr int kInfinityWord = kPowerSumWords - 2;
constexpr int kNanWord = kPowerSumWords - 1;
// A square keeps the upper 32 of its 48 bits, which loses nothing of a 16-bit type's.
constexpr int kDroppedBits = 16;
constexpr int kUnitExponent = 2 * Fp32::kUnitExponent + kDroppedBits;

struct Term {
  int word;
  uint64_t value;  // This is below 2^47.
};

// Squares have a path of their own, on which they neither overflow nor underflow.
template <bool kSquare>
TRUESUM_INLINE Term TermOf(float x, float power) {
  const Magnitude base = Magnitude::Of(kSquare || power == 1 ? x : powf(fabsf(x), power));
  const uint64_t significand =
      kSquare ? uint64_t{base.significand} * base.significand >> kDroppedBits : base.significand;
  const auto place = static_cast<int>(
      kSquare ? 2 * base.exponent : base.exponent + (Fp32::kUnitExponent - kUnitExponent));
  if (!base.IsFinite()) return {base.IsNan() ? kNanWord : kInfinityWord, 1};
  return {place / kWordBits, significand << place % kWordBits};
}

// Calls add(word, piece) for the pieces of a chunk's total of one word.
template <class Add>
TRUESUM_INLINE void Spread(int word, uint64_t total, const Add& add) {
  for (; total != 0; total >>= kWordBits, ++word) add(word, total % (1U << kWordBits));
}

TRUESUM_INLINE double Root(const uint64_t* sum, float power) {
  if (sum[kNanWord] != 0) return NAN;
  if (sum[kInfinityWord] != 0) return INFINITY;
  // The words depend on how the terms were chunked, but their digits after carrying do not.
  double total = 0;
  uint64_t carry = 0;
  for (int word = 0; word < kInfinityWord || carry != 0; ++word, carry >>= kWordBits) {
    if (word < kInfinityWord) carry += sum[word];
    const auto digit = static_cast<double>(carry % (1U << kWordBits));
    total += ldexp(digit, kUnitExponent + word * kWordBits);
  }
  if (power == 1) return total;
  return power == 2 ? sqrt(total) : pow(total, 1.0 / power);
}

}  // namespace truesum::ops::power_sum

#endif  // TRUESUM_KERNELS_ACCUMULATE_POWER_SUM_H_
