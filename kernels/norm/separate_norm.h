// The norm as a kernel of its own, for one rank and after the sums that do not fuse it.

#ifndef TRUESUM_KERNELS_NORM_SEPARATE_NORM_H_
#define TRUESUM_KERNELS_NORM_SEPARATE_NORM_H_

#include "kernels/norm/row_norm.h"

namespace truesum {

// Does so many rows, from `first_row` on. begin() comes before any access to memory.
template <class Shape, class WithItsFormat, class Begin>
TRUESUM_INLINE void NormaliseRows(WithItsFormat format, const NormJob& job, int64_t first_row,
                                  int rows, Begin begin) {
  const RowTile tile = {first_row * job.norm.row_bytes(), 0, rows * job.norm.row_chunks(), 1};
  RowNorm<WithItsFormat, Shape> norm(format, job.norm, job.output, tile);
  begin();
  norm.Begin();
  norm.AddResidual([&](int, const auto& place) { return norm.Read(job.input, place); });
  norm.Normalise();
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_SEPARATE_NORM_H_
