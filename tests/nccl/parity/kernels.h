// A program's own kernels, as they stand around its sums.

#ifndef TRUESUM_TESTS_NCCL_PARITY_KERNELS_H_
#define TRUESUM_TESTS_NCCL_PARITY_KERNELS_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace truesum::test {

// Sets `*found` to 1 if any element is `value`. It is a programmatic dependent launch that omits
// its grid wait, and needs sm_90.
cudaError_t SearchWithoutWaiting(const uint16_t* data, size_t count, uint16_t value,
                                 uint16_t* found, cudaStream_t stream);

// Fills the GPU with blocks that each take half a millisecond, for about so long in all.
cudaError_t KeepBusy(int milliseconds, cudaStream_t stream);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_PARITY_KERNELS_H_
