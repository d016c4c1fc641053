// Launches the separate norm on the current CUDA device.

#ifndef TRUESUM_KERNELS_NORM_NORM_CUDA_H_
#define TRUESUM_KERNELS_NORM_NORM_CUDA_H_

#include <cuda_runtime_api.h>

#include <array>

#include "kernels/machine/launch.h"
#include "kernels/norm/norm_job.h"

namespace truesum {

// The kernels, for loading them early.
std::array<const void*, 5> NormEntries();

cudaError_t Launch(const NormJob& job, const LaunchOptions& options, bool releases_next_kernel,
                   cudaStream_t stream);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_NORM_CUDA_H_
