// What follows the segments' products, on a GPU and on the host.

#ifndef TRUESUM_KERNELS_LINEAR_FINISH_H_
#define TRUESUM_KERNELS_LINEAR_FINISH_H_

#include "kernels/arithmetic/exact_sum.h"

namespace truesum::ops::linear {

// The bias is added to the rounded sum, as it would be after an all-reduce.
template <class Format>
TRUESUM_INLINE uint16_t WithBias(uint16_t sum, uint16_t bias) {
  return FromFloat<Format>(AddNearest(ToFloat<Format>(sum), ToFloat<Format>(bias)));
}

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_FINISH_H_
