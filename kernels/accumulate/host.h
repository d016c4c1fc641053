// The order-free accumulators and norms on host memory, in the calling thread.

#ifndef TRUESUM_KERNELS_ACCUMULATE_HOST_H_
#define TRUESUM_KERNELS_ACCUMULATE_HOST_H_

#include "kernels/accumulate/jobs.h"

namespace truesum::ops {

void RunOnHost(const AccumulateJob& job);
void RunOnHost(const ElementwiseJob& job);
void RunOnHost(const PowerSumJob& job);
void RunOnHost(const RootJob& job);

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_HOST_H_
