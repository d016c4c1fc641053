// A sum of any length in fp32 that knows bounds on its own error. The bounds are about 2^-48 of the
// addends apart, so they leave the rounding open only where far larger values cancel.

#ifndef TRUESUM_KERNELS_OPS_RUNNING_SUM_H_
#define TRUESUM_KERNELS_OPS_RUNNING_SUM_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"

namespace truesum::ops {

struct alignas(16) RunningSum {
  static TRUESUM_INLINE RunningSum Of(float value) { return {value, 0, 0, value * kShrink}; }

  TRUESUM_INLINE void Add(float value) {
    AddToHead(value);
    shrunk = FmaNearest(value, kShrink, shrunk);
  }

  TRUESUM_INLINE void Add(const RunningSum& other) {
    AddToHead(other.head);
    low = AddDown(low, other.low);
    high = AddUp(high, other.high);
    shrunk = AddNearest(shrunk, other.shrunk);
  }

  // Returns false if the bounds round differently, or if fp32 has overflowed on the way.
  template <class Format>
  TRUESUM_INLINE bool Round(uint16_t* result) const {
    const bool special = !isfinite(shrunk);
    const float bounds[] = {special ? shrunk : HeadPlus(low), HeadPlus(high)};
    uint32_t pair = 0;
    Format::Pack(bounds, &pair);
    *result = static_cast<uint16_t>(pair);
    return special || (*result == pair >> 16 && *result != Format::kNan);
  }

  float head;  // The sum lies between head + low and head + high.
  float low;
  float high;
  float shrunk;  // A sum that cannot overflow, and so is finite just if all addends are.

 private:
  static constexpr float kShrink = 0x1p-64F;

  TRUESUM_INLINE void AddToHead(float value) {
    const float sum = AddNearest(head, value);
    const float error = ErrorOfSum(head, value, sum);
    head = sum;
    low = AddDown(low, error);
    high = AddUp(high, error);
  }

  // Rounds to odd, after which a second rounding to fewer bits is that of the exact value.
  TRUESUM_INLINE float HeadPlus(float tail) const {
    const float below = AddDown(head, tail);
    if (tail == 0) return head;  // This keeps the sign of a zero.
    return (BitsOfFloat(below) & 1) != 0 ? below : AddUp(head, tail);
  }
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_RUNNING_SUM_H_
