// The exact sum of the segments' products, in the registers of the threads that computed them.
//
// Each sum is kept twice, rounding down and up. Those bounds leave its rounding open only where far
// larger products cancel or overflow. The products are gone by then, so the warp computes them
// again and adds them in integers. This second look needs no list, and so has no limit.

#ifndef TRUESUM_KERNELS_LINEAR_SEGMENT_SUM_CUH_
#define TRUESUM_KERNELS_LINEAR_SEGMENT_SUM_CUH_

#include "kernels/arithmetic/bounds.h"
#include "kernels/arithmetic/integer_sum.h"
#include "kernels/linear/atoms.cuh"
#include "kernels/linear/tiling.h"

namespace truesum::ops::linear {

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

// All lanes of a warp make each call together.
template <class Format, int kCount>
class SegmentSum {
 public:
  TRUESUM_INLINE SegmentSum() {
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; ++i) lower_[i] = upper_[i] = -0.0F;
  }

  // Rounds one segment's products, and adds them.
  TRUESUM_INLINE void Add(const float (&products)[kCount]) {
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t word = PackPair<Format>(0, products[i]);
      const float product = kIsBf16<Format> ? FloatOfBits(word) : ToFloat<Format>(word >> 16);
      lower_[i] = AddDown(lower_[i], product);
      upper_[i] = AddUp(upper_[i], product);
    }
  }

  // Returns floats that round as the exact sums do. locate(lane, i) is the Position of a lane's
  // element i, and lies outside y if the element is not wanted.
  template <class Locate>
  TRUESUM_INLINE const auto& Finish(const LinearJob& job, Locate locate) {
    uint32_t differences = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      // Rounding down, a sum that cancels is -0, and adding +0 corrects that.
      differences |= PackPair<Format>(AddNearest(lower_[i], 0), AddNearest(lower_[i + 1], 0)) ^
                     PackPair<Format>(upper_[i], upper_[i + 1]);
    }
    if (__builtin_expect(__any_sync(kWholeWarp, differences != 0), 0)) Settle<0>(job, locate);
    return upper_;
  }

 private:
  // Takes the elements from kFirst on, in runs for which a word has a bit each. Registers cannot be
  // indexed, so an element is found by comparing all of its run.
  template <int kFirst, class Locate>
  TRUESUM_INLINE void Settle(const LinearJob& job, Locate locate) {
    constexpr int kRun = kCount - kFirst < 32 ? kCount - kFirst : 32;
    const float* lower = lower_ + kFirst;
    float* upper = upper_ + kFirst;
    uint32_t inexact = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (lower[i] != upper[i] && !(std::isnan(lower[i]) && std::isnan(upper[i])))
        inexact |= 1U << i;
    }
    for (; __any_sync(kWholeWarp, inexact != 0); inexact &= inexact - 1) {
      const int own = LowestBit(inexact);  // This is -1 in a lane that has none left.
      Bounds bounds = {0, 0};
      TRUESUM_UNROLL
      for (int i = 0; i < kRun; ++i) bounds = i == own ? Bounds{lower[i], upper[i]} : bounds;
      // An inexact sum equals neither bound. That settles nearly all ties, which lie on one of
      // them.
      constexpr float kLeast = 0x1p-149F;
      float sum = AddToOdd(bounds.upper, -kLeast);
      const uint32_t both = PackPair<Format>(AddToOdd(bounds.lower, kLeast), sum);
      const bool proven = own < 0 || both >> 16 == (both & UINT16_MAX);
      for (uint32_t open = __ballot_sync(kWholeWarp, !proven); open != 0; open &= open - 1) {
        const int lane = LowestBit(open);
        const Position at = locate(lane, kFirst + __shfl_sync(kWholeWarp, own, lane));
        if (at.row >= job.rows || at.column >= job.columns) continue;
        const float exact =
            SecondLook<Format>(job.x + at.row * job.in_features(),
                               job.weight + at.column * job.in_features(), job.segments, job.depth);
        if (lane == Lane()) sum = exact;
      }
      TRUESUM_UNROLL
      for (int i = 0; i < kRun; ++i) upper[i] = i == own ? sum : upper[i];
    }
    if constexpr (kFirst + kRun < kCount) Settle<kFirst + kRun>(job, locate);
  }

  float lower_[kCount];
  float upper_[kCount];
};

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_SEGMENT_SUM_CUH_
