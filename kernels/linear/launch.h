// The linear layer on the current GPU. It is one kernel, and needs no workspace.

#ifndef TRUESUM_KERNELS_LINEAR_LAUNCH_H_
#define TRUESUM_KERNELS_LINEAR_LAUNCH_H_

#include <cuda_runtime_api.h>

#include "kernels/linear/plan.h"

namespace truesum::ops::linear {

cudaError_t Launch(const LinearJob& job, const Plan& plan, cudaStream_t stream);

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_LAUNCH_H_
