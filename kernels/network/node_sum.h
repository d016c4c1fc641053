// The arithmetic of node sums in fp32. A node's addends are added in fp64 by their position in it,
// and rounded to fp32. The owner adds those in fp64 in the order of the nodes, and rounds once
// more. So the bits depend on where the ranks are, and on nothing else.

#ifndef TRUESUM_KERNELS_NETWORK_NODE_SUM_H_
#define TRUESUM_KERNELS_NETWORK_NODE_SUM_H_

#include "kernels/arithmetic/exact_sum.h"

namespace truesum {

template <class Format, class Element>
TRUESUM_RARE float NodeSum(const Element* addends, int stride, int count, Scalars scalars) {
  double sum = -0.0;
  TRUESUM_NO_UNROLL
  for (int i = 0; i < count; ++i) sum += double{ToFloat<Format>(addends[i * stride])} * scalars[i];
  return static_cast<float>(sum);
}

// Rounds straight from the double, since going through fp32 would round twice.
template <class Format>
TRUESUM_OUT_OF_LINE typename Format::Element RoundTotal(double total, int divisor) {
  if (divisor != 1) total /= divisor;
  uint64_t bits = 0;
  memcpy(&bits, &total, sizeof bits);
  const auto field = static_cast<int>(bits >> 52 & 0x7FF);
  const uint64_t leading_one = uint64_t{1} << 52;
  const uint64_t fraction = bits & (leading_one - 1);
  if (field == 0x7FF && fraction != 0) return Format::kNan;
  return (bits >> 63 != 0 ? Format::kSignBit : 0) |
         RoundUnits<Format>(leading_one | fraction, field - 1075 - Format::kUnitExponent);
}

// Most node sums are exact in fp32, and so need no fp64. This returns a bit for each element whose
// upper bound may not be its sum. An overflow makes at most one of the bounds NaN.
template <class Format>
TRUESUM_INLINE uint32_t HardElements(const BoundedSum<Format>& sum) {
  uint32_t hard = 0;
  TRUESUM_UNROLL
  for (int i = 0; i < sum.kElements; ++i) {
    const Bounds& b = sum.bounds[i];
    if (b.lower != b.upper && !(std::isnan(b.lower) && std::isnan(b.upper))) hard |= 1U << i;
  }
  return hard;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_NODE_SUM_H_
