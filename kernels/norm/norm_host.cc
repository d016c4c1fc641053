#include "kernels/norm/norm_host.h"

#include "kernels/machine/default_rounding.h"
#include "kernels/norm/separate_norm.h"

namespace truesum {

void RunOnHost(const NormJob& job) {
  WithDefaultRounding([&] {
    for (int64_t row = 0; row < job.rows; ++row)
      NormaliseRows<NormShape<false, 0, true>>(EitherHalf{job.type}, job, row, 1, [] {});
  });
}

}  // namespace truesum
