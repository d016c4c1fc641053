// The linear layer's kernels, as their launcher sees them.

#ifndef TRUESUM_KERNELS_LINEAR_KERNELS_H_
#define TRUESUM_KERNELS_LINEAR_KERNELS_H_

#include <cuda.h>

#include "kernels/linear/plan.h"

namespace truesum::ops::linear {

struct WarpArguments {
  LinearJob job;
  Tiling tiles;
  bool aligned;
};

const void* WarpKernel(Type type, bool sums, int shape);

struct HopperArguments {
  LinearJob job;
  HopperPlan plan;
  Tiling tiles;
  bool has_y_map;
  // An operand's coordinates are an element, a row, a chunk and a segment. With one chunk in a
  // stage, the first runs over the whole segment and the third is 0.
  CUtensorMap x;
  CUtensorMap weight;
  // These coordinates are a column, a row and a segment.
  CUtensorMap y;
};

template <Type kType>
const void* HopperKernel(bool sums, int rows);

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_KERNELS_H_
