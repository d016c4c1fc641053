// What the linear layer computes. docs/linear.md has the definition.

#ifndef TRUESUM_KERNELS_LINEAR_JOB_H_
#define TRUESUM_KERNELS_LINEAR_JOB_H_

#include <cstdint>

#include "kernels/arithmetic/types.h"

namespace truesum::ops {

// Each row of x and of weight is `segments` runs of `depth` elements. Only `depth` may be 0.
struct LinearJob {
  Type type;
  bool separate;  // Whether y takes each segment's product, instead of their sum.
  int segments;
  int64_t depth;
  int64_t rows;     // Of x and y.
  int64_t columns;  // Of y; weight has so many rows.
  const uint16_t* x;
  const uint16_t* weight;
  const uint16_t* bias;  // This may be null.
  uint16_t* y;

  constexpr int64_t in_features() const { return segments * depth; }
  constexpr bool sums() const { return !separate && segments > 1; }
  constexpr uint16_t* Output(int64_t segment, int64_t row, int64_t column) const {
    return y + (segment * rows + row) * columns + column;
  }
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_LINEAR_JOB_H_
