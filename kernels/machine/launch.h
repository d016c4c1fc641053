// Launches a kernel whose one parameter is a job.

#ifndef TRUESUM_KERNELS_MACHINE_LAUNCH_H_
#define TRUESUM_KERNELS_MACHINE_LAUNCH_H_

#include <cuda_runtime_api.h>

namespace truesum {

struct LaunchOptions {
  // Lets the launch begin while the stream's previous kernel ends. It needs sm_90 code.
  bool overlap = false;
  // A cudaLaunchMemSyncDomain, or -1 for the stream's own. Kernels in different domains do not slow
  // down each other's fences.
  int sync_domain = -1;
  int cluster_blocks = 1;  // More need sm_90 code.
  int shared_bytes = 0;
};

inline cudaError_t LaunchKernel(const void* kernel, const void* job, int blocks, int threads,
                                const LaunchOptions& options, cudaStream_t stream) {
  cudaLaunchAttribute attributes[3] = {};
  unsigned count = 0;
  if (options.overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (options.sync_domain >= 0) {
    attributes[count].id = cudaLaunchAttributeMemSyncDomain;
    attributes[count++].val.memSyncDomain =
        static_cast<cudaLaunchMemSyncDomain>(options.sync_domain);
  }
  if (options.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(options.cluster_blocks), 1, 1};
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = options.shared_bytes;
  config.stream = stream;
  config.attrs = attributes;
  config.numAttrs = count;
  void* arguments[] = {const_cast<void*>(job)};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_LAUNCH_H_
