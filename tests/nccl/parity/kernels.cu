#include "tests/nccl/parity/kernels.h"

namespace truesum::test {
namespace {

// It begins at the end, which a sum writes last.
__global__ void Search(const volatile uint16_t* data, size_t count, uint16_t value,
                       uint16_t* found) {
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) {
    if (data[count - 1 - i] == value) *found = 1;
  }
}

__global__ void Idle() {
  for (int i = 0; i < 10; ++i) __nanosleep(50'000);
}

}  // namespace

cudaError_t SearchWithoutWaiting(const uint16_t* data, size_t count, uint16_t value,
                                 uint16_t* found, cudaStream_t stream) {
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {dim3(32), dim3(256), 0, stream, &early, 1};
  void* arguments[] = {static_cast<void*>(&data), &count, &value, static_cast<void*>(&found)};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(&Search), arguments);
}

cudaError_t KeepBusy(int milliseconds, cudaStream_t stream) {
  int device = 0;
  int multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  Idle<<<4 * multiprocessors * milliseconds + 1, 1024, 0, stream>>>();
  return cudaGetLastError();
}

}  // namespace truesum::test
