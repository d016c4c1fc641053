// A sum of any length in fp32 that knows bounds on its own error. The bounds are about 2^-48 of the
// addends apart, so they leave the rounding open only where far larger values cancel.

#ifndef TRUESUM_KERNELS_ARITHMETIC_RUNNING_SUM_H_
#define TRUESUM_KERNELS_ARITHMETIC_RUNNING_SUM_H_

#include "kernels/arithmetic/bounds.h"
#include "kernels/arithmetic/formats.h"

namespace truesum {

// An accumulator of single elements, as exact_sum.h describes them. It can also add another.
template <class Format>
class alignas(16) RunningSum {
 public:
  using Element = typename Format::Element;

  TRUESUM_INLINE explicit RunningSum(Element first = Format::kSignBit)
      : sum_{ToFloat<Format>(first), {0, 0}}, shrunk_(sum_.head * kShrink) {}

  TRUESUM_INLINE void Add(Element element) {
    const float value = ToFloat<Format>(element);
    sum_.Add(value);
    shrunk_ = FmaNearest(value, kShrink, shrunk_);
  }

  TRUESUM_INLINE void Add(const RunningSum& other) {
    sum_.Add(other.sum_.head);
    sum_.errors.Add(other.sum_.errors);
    shrunk_ = AddNearest(shrunk_, other.shrunk_);
  }

  // The result is unproven if the bounds round differently, if fp32 has overflowed on the way, or
  // if it is a mean.
  TRUESUM_INLINE uint32_t Round(const Divisor& divisor, Element* result) const {
    const bool special = !std::isfinite(shrunk_);
    const float bounds[] = {special ? shrunk_ : HeadPlus(sum_.errors.lower),
                            HeadPlus(sum_.errors.upper)};
    uint32_t words[2] = {};
    Format::Pack(bounds, words);
    if (kNarrow) {
      words[1] = words[0] >> 16;
    } else {
      Format::Pack(bounds + 1, words + 1);
    }
    *result = static_cast<Element>(words[0]);
    return special || (divisor.value == 1 && *result == words[1] && *result != Format::kNan) ? 0
                                                                                             : 1;
  }

 private:
  static constexpr bool kNarrow = Format::kPerWord > 1;
  static constexpr float kShrink = 0x1p-64F;

  // Adding no error keeps the sign of a zero.
  TRUESUM_INLINE float HeadPlus(float error) const {
    if (error == 0) return sum_.head;
    return kNarrow ? AddToOdd(sum_.head, error) : AddNearest(sum_.head, error);
  }

  Compensated sum_;
  float shrunk_;  // A sum that cannot overflow, and so is finite just if all addends are.
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_RUNNING_SUM_H_
