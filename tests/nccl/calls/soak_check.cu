#include <unistd.h>

#include "tests/nccl/calls/soak_check.h"

namespace truesum::test {
namespace {

constexpr unsigned kThreads = 256;

__host__ __device__ unsigned CountWrong(const SoakCheck& check, size_t first, size_t stride) {
  unsigned wrong = 0;
  for (size_t i = first; i < check.bytes; i += stride) {
    uint8_t* byte = static_cast<uint8_t*>(check.result) + i;
    wrong += *byte != static_cast<const uint8_t*>(check.expected)[i] ? 1 : 0;
    *byte = check.poison >> reinterpret_cast<uintptr_t>(byte) % 2 * 8;
  }
  return wrong;
}

__global__ void Check(SoakCheck check) {
  const size_t first = size_t{blockIdx.x} * kThreads + threadIdx.x;
  const unsigned wrong = CountWrong(check, first, size_t{gridDim.x} * kThreads);
  if (wrong != 0) atomicAdd(&check.totals->wrong, wrong);
  if (first != 0) return;
  atomicAdd(&check.totals->checked, check.bytes);
  for (unsigned i = 0; i < check.delay_microseconds; ++i) __nanosleep(1000);
}

}  // namespace

void CheckOnHost(const SoakCheck& check) {
  check.totals->wrong += CountWrong(check, 0, 1);
  check.totals->checked += check.bytes;
  if (check.delay_microseconds != 0) usleep(check.delay_microseconds);
}

cudaError_t CheckOnGpu(const SoakCheck& check, cudaStream_t stream) {
  const unsigned blocks = check.bytes < 2048 ? 1 : 32;
  Check<<<blocks, kThreads, 0, stream>>>(check);
  return cudaGetLastError();
}

}  // namespace truesum::test
