// What follows the segments' products, on a GPU and on the host.

#ifndef TRUESUM_KERNELS_LINEAR_FINISH_H_
#define TRUESUM_KERNELS_LINEAR_FINISH_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"

namespace truesum::ops::linear {

// Adds a bias to both sums of a word. They are rounded already, as they are after an all-reduce.
template <class Format>
TRUESUM_INLINE uint32_t WithBias(uint32_t word, float bias) {
  float sums[2];
  Format::Unpack(word, sums);
  for (float& sum : sums) sum = AddNearest(sum, bias);
  Format::Pack(sums, &word);
  return word;
}

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_FINISH_H_
