// The norm as a kernel of its own, for one rank and after the sums that do not fuse it.

#ifndef TRUESUM_KERNELS_NORM_SEPARATE_NORM_H_
#define TRUESUM_KERNELS_NORM_SEPARATE_NORM_H_

#include "kernels/norm/row_norm.h"

namespace truesum {

// Does so many rows, from `first_row` on. begin() must come before any access to memory.
template <bool kAligned, class WithItsFormat, class Begin>
TRUESUM_INLINE void NormaliseRows(WithItsFormat format, const NormJob& job, int64_t first_row,
                                  int rows, Begin begin) {
  const RowTile tile = {first_row, 0, rows * job.norm.row_chunks(), 1};
  RowNorm<WithItsFormat, kAligned> norm(format, job.norm, job.output, tile);
  begin();
  norm.Begin();
  norm.AddResidual([&](int, const auto& place) { return norm.Read(job.input, place); });
  Block::Sync(true);
  norm.Normalise(true);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_SEPARATE_NORM_H_
