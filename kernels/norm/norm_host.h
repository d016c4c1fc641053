// Runs the separate norm on the calling thread, whatever its floating-point environment.

#ifndef TRUESUM_KERNELS_NORM_NORM_HOST_H_
#define TRUESUM_KERNELS_NORM_NORM_HOST_H_

#include "kernels/norm/norm_job.h"

namespace truesum {

void RunOnHost(const NormJob& job);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_NORM_HOST_H_
