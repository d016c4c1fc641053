// The exact sum of up to 2^32 values of a 16-bit format, in integers. wide_sum.h has the method.

#ifndef TRUESUM_KERNELS_OPS_UNIT_SUM_H_
#define TRUESUM_KERNELS_OPS_UNIT_SUM_H_

#include "kernels/arithmetic/wide_sum.h"

namespace truesum::ops {

template <class Format>
class UnitSum {
 public:
  TRUESUM_INLINE void Add(uint32_t bits) {
    common_sign_ &= bits;
    const uint32_t magnitude = bits & Format::kMagnitudeBits;
    if (magnitude >= Format::kInfinity) {
      const bool stays = magnitude == Format::kInfinity && (special_ == 0 || special_ == bits);
      special_ = stays ? bits : Format::kNan;
    }
    const Units<Format> units(bits);
    limbs_[units.shift / kLimbBits] +=
        int64_t{units.significand} * (int64_t{1} << units.shift % kLimbBits);
  }

  TRUESUM_INLINE uint16_t Round() const {
    if (special_ != 0) return special_;
    return RoundQuotient<Format>(DivideLimbs<Format::kFractionBits, kLimbBits, uint32_t>(limbs_, 1),
                                 0, common_sign_);
  }

 private:
  static constexpr int kLimbBits = 16;

  int64_t limbs_[(1 << Format::kExponentBits) / kLimbBits] = {};
  uint32_t common_sign_ = Format::kSignBit;  // Negative addends sum to zero only if all are -0.
  uint32_t special_ = 0;                     // An infinity or NaN, once one has been added.
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_UNIT_SUM_H_
