#ifndef TRUESUM_TESTS_NCCL_CALLS_SOAK_CHECK_H_
#define TRUESUM_TESTS_NCCL_CALLS_SOAK_CHECK_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace truesum::test {

struct SoakTotals {
  unsigned long long checked;
  unsigned long long wrong;
};

struct SoakCheck {
  void* result;  // Poisoned again once it has been compared.
  const void* expected;
  size_t bytes;
  uint16_t poison;
  unsigned delay_microseconds;  // For which the stream is then held up.
  SoakTotals* totals;
};

void CheckOnHost(const SoakCheck& check);
cudaError_t CheckOnGpu(const SoakCheck& check, cudaStream_t stream);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_CALLS_SOAK_CHECK_H_
