// Launches jobs on the current CUDA device.

#ifndef TRUESUM_KERNELS_RUN_CUDA_H_
#define TRUESUM_KERNELS_RUN_CUDA_H_

#include <cuda_runtime_api.h>

#include "kernels/job.h"
#include "kernels/local_job.h"

namespace truesum {

// Loads all kernels into the current context. The first time, that waits for every running kernel,
// even one that is itself waiting for this thread, so it must come early. `native_atomics` tells
// whether the loaded code has the bf16 atomic instruction.
cudaError_t LoadKernels(bool* native_atomics);

// `overlap` lets the launch begin while the stream's previous kernel ends; it needs sm_90 code.
cudaError_t Launch(const Job& job, bool overlap, cudaStream_t stream);
cudaError_t Launch(const LocalJob& job, int max_blocks, cudaStream_t stream);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_RUN_CUDA_H_
