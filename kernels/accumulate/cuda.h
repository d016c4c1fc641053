// The order-free accumulators and norms on a GPU. They need no workspace.

#ifndef TRUESUM_KERNELS_ACCUMULATE_CUDA_H_
#define TRUESUM_KERNELS_ACCUMULATE_CUDA_H_

#include "kernels/accumulate/jobs.h"
#include "kernels/ops/queue.h"

namespace truesum::ops {

void Enqueue(const AccumulateJob& job, Queue* queue);
void Enqueue(const ElementwiseJob& job, Queue* queue);
void Enqueue(const PowerSumJob& job, Queue* queue);
void Enqueue(const RootJob& job, Queue* queue);

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_CUDA_H_
