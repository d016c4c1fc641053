// What the accumulators' and the power sums' functions share.

#ifndef TRUESUM_PLUGIN_OPS_GRADIENTS_H_
#define TRUESUM_PLUGIN_OPS_GRADIENTS_H_

#include "plugin/ops/run.h"

namespace truesum::ops {

inline Status CheckGradientType(truesum_type type) {
  if (type == TRUESUM_BF16 || type == TRUESUM_FP16 || type == TRUESUM_FP32) return {};
  return Unsupported("this function takes TRUESUM_BF16, TRUESUM_FP16 and TRUESUM_FP32, not type {}",
                     type);
}

template <class Job>
Status CheckAndRun(const Job& job, const Arrays& arrays, const truesum_where* where) {
  TRUESUM_TRY(CheckWhere(where));
  TRUESUM_TRY(CheckArrays(arrays, where));
  if (where != nullptr) return RunOnGpu(job, arrays, *where);
  RunOnHost(job);
  return {};
}

}  // namespace truesum::ops

#endif  // TRUESUM_PLUGIN_OPS_GRADIENTS_H_
