// Finds the architecture that a kernel was compiled for, which may be older than the GPU's.

#ifndef TRUESUM_KERNELS_MACHINE_PTX_VERSION_H_
#define TRUESUM_KERNELS_MACHINE_PTX_VERSION_H_

#include <cuda_runtime_api.h>

#include <atomic>

namespace truesum {

// Remembers the answer for each GPU, so one object serves only kernels that were built together.
class PtxVersion {
 public:
  // Gives such a number as 90, for the current GPU.
  cudaError_t Find(const void* kernel, int* version) {
    int device = 0;
    if (const cudaError_t error = cudaGetDevice(&device)) return error;
    *version = device < kDevices ? known_[device].load(std::memory_order_relaxed) : 0;
    if (*version != 0) return cudaSuccess;
    cudaFuncAttributes attributes = {};
    if (const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
    *version = attributes.ptxVersion;
    if (device < kDevices) known_[device].store(*version, std::memory_order_relaxed);
    return cudaSuccess;
  }

 private:
  static constexpr int kDevices = 64;
  std::atomic<int> known_[kDevices] = {};
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_PTX_VERSION_H_
