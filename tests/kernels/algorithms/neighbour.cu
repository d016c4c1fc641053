#include <algorithm>
#include <cmath>

#include "tests/kernels/algorithms/neighbour.h"

namespace truesum::test {
namespace {

constexpr size_t kBytes = size_t{1} << 30;
constexpr int kThreads = 256;

__global__ void Compute(float* results) {
  float x = results[threadIdx.x];
  for (int i = 0; i < 10'000; ++i) x = x * x + 0.125F;
  results[(blockIdx.x + 1) * kThreads + threadIdx.x] = x;
}

__global__ void Increment(float4* values) {
  float4 v = values[blockIdx.x * kThreads + threadIdx.x];
  values[blockIdx.x * kThreads + threadIdx.x] = {v.x + 1, v.y + 1, v.z + 1, v.w + 1};
}

__global__ void SetFlag(uint32_t* flag) {
  *flag = 1;
  __threadfence_system();
}

}  // namespace

void LaunchEagerSuccessor(cudaStream_t stream, uint32_t* started) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {1, 1, 0, stream, &overlap, 1};
  CHECK_CUDA(cudaLaunchKernelEx(&config, SetFlag, started));
}

Neighbour::Neighbour(Kind kind) : kind_(kind), memory_(Allocate(0, kBytes)) {
  CHECK_CUDA(cudaGetDeviceProperties(&gpu_, 0));
  CHECK_CUDA(cudaFuncSetAttribute(Compute, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(gpu_.sharedMemPerBlockOptin)));
  CHECK_CUDA(cudaMemsetAsync(memory_.get(), 0, kBytes, cudaStreamPerThread));
  Milliseconds();
}

float Neighbour::Milliseconds() const {
  cudaEvent_t events[2];
  for (cudaEvent_t& event : events) CHECK_CUDA(cudaEventCreate(&event));
  float shortest = INFINITY;
  for (int run = 0; run < 9; ++run) {
    CHECK_CUDA(cudaEventRecord(events[0], cudaStreamPerThread));
    if (kind_ == kWholeMultiprocessors) {
      Compute<<<100 * gpu_.multiProcessorCount, kThreads, gpu_.sharedMemPerBlockOptin,
                cudaStreamPerThread>>>(static_cast<float*>(memory_.get()));
    } else {
      Increment<<<kBytes / sizeof(float4) / kThreads, kThreads, 0, cudaStreamPerThread>>>(
          static_cast<float4*>(memory_.get()));
    }
    CHECK_CUDA(cudaGetLastError());
    CHECK_CUDA(cudaEventRecord(events[1], cudaStreamPerThread));
    CHECK_CUDA(cudaEventSynchronize(events[1]));
    float milliseconds = 0;
    CHECK_CUDA(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    shortest = std::min(shortest, milliseconds);
  }
  for (cudaEvent_t event : events) CHECK_CUDA(cudaEventDestroy(event));
  return shortest;
}

}  // namespace truesum::test
