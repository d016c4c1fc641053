// The operators on host memory, in the calling thread. They give the bits that a GPU gives, and
// throw std::bad_alloc before they have written anything.

#ifndef TRUESUM_KERNELS_OPS_HOST_H_
#define TRUESUM_KERNELS_OPS_HOST_H_

#include "kernels/ops/jobs.h"

namespace truesum::ops {

void RunOnHost(const SortJob<uint16_t>& job);
void RunOnHost(const SortJob<uint32_t>& job);
void RunOnHost(const IndexAddJob& job);

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_HOST_H_
