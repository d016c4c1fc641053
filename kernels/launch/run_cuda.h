// Launches jobs on the current CUDA device.

#ifndef TRUESUM_KERNELS_LAUNCH_RUN_CUDA_H_
#define TRUESUM_KERNELS_LAUNCH_RUN_CUDA_H_

#include <cuda_runtime_api.h>

#include <vector>

#include "kernels/group/group_job.h"
#include "kernels/launch/several.h"
#include "kernels/local/local_job.h"
#include "kernels/network/network_job.h"
#include "kernels/norm/norm_cuda.h"
#include "kernels/protocol/job.h"

namespace truesum {

struct KernelFacts {
  bool native_atomics = false;  // The loaded code has the bf16 atomic instruction.
  size_t stack_bytes = 0;       // No kernel needs more for a thread.
};

// Loads all kernels into the current context. The first time, that waits for every running kernel,
// even one that is itself waiting for this thread, so it must come early.
cudaError_t LoadKernels(KernelFacts* facts);

cudaError_t Launch(const Job& job, LaunchOptions options, cudaStream_t stream);
cudaError_t Launch(const GroupJob& job, LaunchOptions options, cudaStream_t stream);
// Such a launch never overlaps.
cudaError_t Launch(const NetworkJob& job, LaunchOptions options, cudaStream_t stream);
// Puts jobs together that follow each other, and that one block of the same kernel runs.
std::vector<Several<NetworkJob>> Bundle(const std::vector<NetworkJob>& jobs);
cudaError_t Launch(const Several<NetworkJob>& jobs, LaunchOptions options, cudaStream_t stream);
cudaError_t Launch(const LocalJob& job, int max_blocks, cudaStream_t stream);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_RUN_CUDA_H_
