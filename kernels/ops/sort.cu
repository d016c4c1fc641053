// Chooses the algorithm for a sort or a top-k. All give the same bits.

#include "kernels/ops/counting_sort.cuh"
#include "kernels/ops/interleaving.cuh"
#include "kernels/ops/radix_sort.cuh"
#include "kernels/ops/selection.cuh"
#include "kernels/ops/short_sort.cuh"
#include "kernels/ops/top_k.cuh"

namespace truesum::ops {
namespace {

template <class Element>
void EnqueueSort(SortJob<Element> job, Queue* queue) {
  if (job.columns <= kShortRow) return short_sort::Enqueue(job, queue);
  if (job.input.interleaved > 1) job = interleaving::SeparateInput(job, queue);
  if (job.kept <= top_k::kMostKept) return top_k::Enqueue(job, queue);
  if constexpr (sizeof(Element) == 2) {
    if (job.indices == nullptr && job.columns >= counting_sort::kLeastColumns)
      return interleaving::WithDenseOutput(job, queue, counting_sort::Enqueue);
  }
  if (job.kept <= job.columns / 3) return EnqueueSort(selection::Enqueue(job, queue), queue);
  interleaving::WithDenseOutput(job, queue, radix_sort::Enqueue<Element>);
}

}  // namespace

void Enqueue(const SortJob<uint16_t>& job, Queue* queue) { EnqueueSort(job, queue); }
void Enqueue(const SortJob<uint32_t>& job, Queue* queue) { EnqueueSort(job, queue); }

}  // namespace truesum::ops
