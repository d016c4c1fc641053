// The linear layer on host memory, in the calling thread. Its bits are the same on every processor,
// but differ from a GPU's. It throws std::bad_alloc before it has written anything.

#ifndef TRUESUM_KERNELS_LINEAR_HOST_H_
#define TRUESUM_KERNELS_LINEAR_HOST_H_

#include "kernels/linear/job.h"

namespace truesum::ops {

void RunOnHost(const LinearJob& job);

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_LINEAR_HOST_H_
