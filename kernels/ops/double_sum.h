// The host's sum of elements in fp64, which knows from their exponents whether it is exact.
// Adding has no branch, so the compiler turns loops over it into vector code.

#ifndef TRUESUM_KERNELS_OPS_DOUBLE_SUM_H_
#define TRUESUM_KERNELS_OPS_DOUBLE_SUM_H_

#include <algorithm>
#include <limits>

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/machine.h"

namespace truesum::ops {

inline int BitWidth(uint64_t number) { return number == 0 ? 0 : 64 - CountLeadingZeros(number); }

template <class Format>
struct DoubleSum {
  using Element = typename Format::Element;

  void Add(Element element) {
    const Element magnitude = element & Format::kMagnitudeBits;
    sum += ToFloat<Format>(element);
    most = std::max(most, magnitude);
    least = std::min<Element>(least, magnitude - 1);  // So a zero is never the least.
  }

  // The most by which the exponents may differ, since each doubling of the addends may lengthen
  // their sum by one bit.
  static int WidestSpan(uint64_t addends) {
    return 52 - Format::kFractionBits - BitWidth(addends - 1);
  }

  // The finite addends do not matter beside one that is not.
  bool IsExact(int widest_span) const {
    const int span = static_cast<int>(most >> Format::kFractionBits) -
                     static_cast<int>(least >> Format::kFractionBits);
    return span <= widest_span || most > Format::kLargest;
  }

  // Whether Round is right even if the sum is not exact. No partial sum exceeds all addends at
  // their largest, and each addition has lost under half of 2^-52 of that.
  bool RoundsRightly(uint64_t addends) const {
    const auto count = static_cast<double>(addends);
    const double slack = count * count * ToFloat<Format>(most) * 0x1p-52;
    return DoubleSum{sum - slack}.Round() == DoubleSum{sum + slack}.Round();
  }

  // On the way through fp32 to a narrower format, the last bit tells whether any were cut off, so
  // only the second rounding counts. Sums that are subnormal there are multiples of the format's
  // least value.
  Element Round() const {
    if (Format::kPerWord == 1) return FromFloat<Format>(static_cast<float>(sum));
    constexpr uint64_t kCutOff = (uint64_t{1} << (52 - 23)) - 1;
    uint64_t bits = 0;
    memcpy(&bits, &sum, sizeof bits);
    bits = (bits | ((bits & kCutOff) + kCutOff)) & ~kCutOff;
    double odd = 0;
    memcpy(&odd, &bits, sizeof odd);
    return FromFloat<Format>(static_cast<float>(odd));
  }

  double sum = -0.0;
  Element most = 0;
  Element least = std::numeric_limits<Element>::max();
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_DOUBLE_SUM_H_
