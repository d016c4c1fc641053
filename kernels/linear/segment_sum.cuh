// The exact sum of the segments' products, in the threads that computed them.
//
// Registers have room for one float an element. Products are narrow, so nearly all their additions
// are exact in it. For the others, bounds on the error go to local memory. Those settle the sum
// unless fp32 overflows or far larger values cancel. The warp then computes the element again, and
// sums it in integers.

#ifndef TRUESUM_KERNELS_LINEAR_SEGMENT_SUM_CUH_
#define TRUESUM_KERNELS_LINEAR_SEGMENT_SUM_CUH_

#include "kernels/arithmetic/bounds.h"
#include "kernels/arithmetic/integer_sum.h"
#include "kernels/linear/atoms.cuh"
#include "kernels/linear/tiling.h"

namespace truesum::ops::linear {

struct Position {
  int64_t row;
  int64_t column;
};

// A whole warp computes one output from its row of x and of weight. A step's operands hold eight
// segments as their rows, so the products of those segments form the diagonal of its result.
template <class Format>
TRUESUM_RARE float SecondLook(const uint16_t* x, const uint16_t* weight, int segments,
                              int64_t depth) {
  constexpr int kAtOnce = 8;
  constexpr int kSteps = kChunkElements / kStepElements;
  const int lane = Lane();
  const int own = lane / 4;
  IntegerSum<Format> sum;
  for (int first = 0; first < segments; first += kAtOnce) {
    const int64_t start = (first + own) * depth;
    const int64_t end = first + own < segments ? start + depth : start;
    const auto pair = [&](const uint16_t* row, int64_t k) {
      return (k < end ? row[k] : 0U) | (k + 1 < end ? row[k + 1] : 0U) << 16;
    };
    float products[4] = {};
    for (int64_t done = 0; done < depth; done += kChunkElements) {
      uint32_t a[kSteps][4] = {};
      uint32_t b[kSteps][2];
      TRUESUM_UNROLL
      for (int i = 0; i < 2 * kSteps; ++i) {
        const int64_t k = start + done + i * 8 + lane % 4 * 2;
        a[i / 2][i % 2 * 2] = pair(x, k);
        b[i / 2][i % 2] = pair(weight, k);
      }
      TRUESUM_UNROLL
      for (int step = 0; step < kSteps; ++step) WarpStep<Format>(a[step], b[step], products);
    }
    const uint32_t product = FromFloat<Format>(own % 2 == 0 ? products[0] : products[1]);
    TRUESUM_NO_UNROLL
    for (int i = 0; i < kAtOnce && first + i < segments; ++i)
      sum.Add(__shfl_sync(kWholeWarp, product, i * 4 + i / 2));
  }
  uint16_t result;
  sum.Round(MakeDivisor(1), &result);
  return ToFloat<Format>(result);
}

// Adds the error of sum + addend to `errors`, and returns the word with `bit` set. Until that bit
// is set, `errors` has no value. A term that is infinite or NaN leaves no error.
TRUESUM_RARE uint32_t NoteError(float sum, float addend, uint32_t word, uint32_t bit,
                                Bounds* errors) {
  if (!std::isfinite(sum) || !std::isfinite(addend)) return word;
  Compensated noted = {sum, (word & bit) != 0 ? *errors : Bounds{0, 0}};
  noted.Add(addend);
  *errors = noted.errors;
  return word | bit;
}

// All lanes of a warp make each call together.
template <class Format, int kCount>
class SegmentSum {
 public:
  using Errors = Bounds[kCount];

  // `errors` needs no initial value. It lies apart, or it would take the sums to memory with it.
  TRUESUM_INLINE explicit SegmentSum(Errors& errors) : errors_(errors) {
    TRUESUM_UNROLL
    for (float& sum : sums) sum = -0.0F;
  }

  TRUESUM_INLINE void Add(const uint32_t (&pairs)[kCount / 2]) {
    TRUESUM_UNROLL
    for (int word = 0; word < kWords; ++word) {
      float products[kCount];
      uint32_t differences[kWordBits / kRun] = {};
      uint32_t all = 0;
      ForEachBit(word, [&](int bit, int i) {
        if (i % 2 == 0) Format::Unpack(pairs[i / 2], &products[i]);
        differences[bit / kRun] |=
            BitsOfFloat(AddDown(sums[i], products[i])) ^ BitsOfFloat(AddUp(sums[i], products[i]));
      });
      TRUESUM_UNROLL
      for (const uint32_t difference : differences) all |= difference;
      // The bounds of a zero differ in sign.
      if (__builtin_expect(__any_sync(kWholeWarp, (all & ~kFloatSignBit) != 0), 0)) {
        TRUESUM_UNROLL
        for (int run = 0; run < kWordBits / kRun; ++run) {
          if ((differences[run] & ~kFloatSignBit) == 0) continue;
          ForEachBit(word, [&](int bit, int i) {
            if (bit / kRun != run || IsExact(sums[i], products[i])) return;
            inexact_[word] =
                NoteError(sums[i], products[i], inexact_[word], 1U << bit, &errors_[i]);
          });
        }
        __syncwarp();
      }
      ForEachBit(word, [&](int, int i) { sums[i] = AddNearest(sums[i], products[i]); });
    }
  }

  // Afterwards each of `sums` rounds as the exact sum does. locate(lane, i) is the Position of
  // that lane's element i, and lies outside y if the element is not wanted.
  template <class Locate>
  TRUESUM_INLINE void Settle(const LinearJob& job, Locate locate) {
    TRUESUM_UNROLL
    for (int word = 0; word < kWords; ++word) {
      // Each lane takes one of its elements in a round, or -1.
      for (uint32_t left = inexact_[word]; __any_sync(kWholeWarp, left != 0); left &= left - 1) {
        const int own = __ffs(left) - 1;
        float sum = 0;
        ForEachBit(word, [&](int bit, int i) { sum = bit == own ? sums[i] : sum; });
        const bool proven = own < 0 || AddErrors(errors_[word * kWordBits + own], &sum);
        for (uint32_t open = __ballot_sync(kWholeWarp, !proven); open != 0; open &= open - 1) {
          const int lane = __ffs(open) - 1;
          const Position at = locate(lane, word * kWordBits + __shfl_sync(kWholeWarp, own, lane));
          if (at.row >= job.rows || at.column >= job.columns) continue;
          const float exact = SecondLook<Format>(job.x + at.row * job.in_features(),
                                                 job.weight + at.column * job.in_features(),
                                                 job.segments, job.depth);
          if (lane == Lane()) sum = exact;
        }
        ForEachBit(word, [&](int bit, int i) { sums[i] = bit == own ? sum : sums[i]; });
      }
    }
  }

  float sums[kCount];

 private:
  static constexpr int kWordBits = 32;
  static constexpr int kWords = DivideUp(kCount, kWordBits);
  static constexpr int kRun = 8;  // An inexact sum is sought among so many.

  // Registers cannot be indexed, so this unrolls work(bit, i) over the elements of a word.
  template <class Work>
  static TRUESUM_INLINE void ForEachBit(int word, Work work) {
    TRUESUM_UNROLL
    for (int bit = 0; bit < kWordBits; ++bit) {
      if (word * kWordBits + bit < kCount) work(bit, word * kWordBits + bit);
    }
  }

  // Taking the larger addend from the rounded sum is exact, so it shows any loss. If this compared
  // the bounds again, the compiler would keep them all in registers.
  static TRUESUM_INLINE bool IsExact(float a, float b) {
    const float sum = AddNearest(a, b);
    return SubtractNearest(sum, a) == b && SubtractNearest(sum, b) == a;
  }

  // Returns whether both bounds round alike. After an overflow the errors are NaN.
  static TRUESUM_INLINE bool AddErrors(Bounds errors, float* sum) {
    const float lower = AddToOdd(*sum, errors.lower);
    *sum = AddToOdd(*sum, errors.upper);
    const uint32_t both = PackPair<Format>(lower, *sum);
    return both >> 16 == (both & UINT16_MAX) && std::isfinite(errors.upper);
  }

  Errors& errors_;
  uint32_t inexact_[kWords] = {};  // A bit says that the element's errors have been set.
};

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_SEGMENT_SUM_CUH_
