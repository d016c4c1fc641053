// Chooses the algorithm for a sort or a top-k. All give the same bits.

#include "kernels/ops/counting_sort.cuh"
#include "kernels/ops/radix_sort.cuh"
#include "kernels/ops/short_sort.cuh"
#include "kernels/ops/top_k.cuh"

namespace truesum::ops {

void Enqueue(const SortJob& job, Queue* queue) {
  if (job.columns <= kShortRow) return short_sort::Enqueue(job, queue);
  if (job.kept <= top_k::kMostKept) return top_k::Enqueue(job, queue);
  if (job.indices == nullptr && job.columns >= counting_sort::kLeastColumns)
    return counting_sort::Enqueue(job, queue);
  radix_sort::Enqueue(job, queue);
}

}  // namespace truesum::ops
