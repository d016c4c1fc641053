// The first k elements of long rows, for a k that one block can sort.
//
// A row of n elements is cut into chunks of about sqrt(n / k). The whole GPU finds each chunk's
// least key, which is the only pass over the row. The first k elements lie in the k chunks whose
// least keys come first. So one block for each row selects those chunks, selects from their
// elements, and sorts what is left. Ties go to the earlier chunk and column.

#ifndef TRUESUM_KERNELS_OPS_TOP_K_CUH_
#define TRUESUM_KERNELS_OPS_TOP_K_CUH_

#include <algorithm>

#include "kernels/ops/selector.cuh"
#include "kernels/ops/short_sort.cuh"

namespace truesum::ops::top_k {

constexpr int kThreads = Selector::kThreads;
constexpr uint32_t kMostKept = 2 * kThreads;
constexpr int kChunkThreads = 256;

template <class Element>
struct Plan {
  SortJob<Element> job;
  uint32_t chunks;  // Of a row. The last few may be empty, so that their keys fill whole vectors.
  int chunk_shift;  // A chunk has 2^chunk_shift vectors,
  int lane_shift;   // and 2^lane_shift lanes read it.
  Element* least;   // By row and chunk.
};

template <class Element>
__global__ void __launch_bounds__(kChunkThreads)
    FindLeastKeys(Plan<Element> plan, uint32_t blocks_per_row) {
  const int64_t row = blockIdx.x / blocks_per_row;
  const uint32_t thread = blockIdx.x % blocks_per_row * kChunkThreads + threadIdx.x;
  const int lanes = 1 << plan.lane_shift;
  const uint32_t lane = thread & (lanes - 1);
  const uint32_t chunk = thread >> plan.lane_shift;
  const Span<Element> span(plan.job.Row(row), plan.job.columns);
  uint32_t least = Order<Element>::kPadding;
  span.VisitEvery((chunk << plan.chunk_shift) + lane, lanes,
                  min((chunk + 1) << plan.chunk_shift, span.vectors()),
                  [&](uint32_t, uint32_t bits) { least = min(least, plan.job.order.Key(bits)); });
  for (int distance = 1; distance < lanes; distance *= 2)
    least = min(least, __shfl_xor_sync(kWholeWarp, least, distance));
  if (lane == 0 && chunk < plan.chunks) plan.least[row * plan.chunks + chunk] = least;
}

template <class Element>
__global__ void __launch_bounds__(kThreads) SelectAndSort(Plan<Element> plan) {
  using Item = Items<Element>;
  using Pair = typename Item::Pair;
  __shared__ Selector selector;
  __shared__ uint32_t chunks[kMostKept];
  __shared__ uint32_t columns[kMostKept];
  __shared__ Pair exchange[kThreads];
  const int64_t row = blockIdx.x;
  const SortJob<Element>& job = plan.job;

  const Span<Element> least(plan.least + row * plan.chunks, plan.chunks);
  const uint32_t chosen = min(job.kept, plan.chunks);
  const auto visit_least = [&](uint32_t vector, auto work) { least.Visit(vector, work); };
  const Cut cut = selector.FindCut<Element>(least.vectors(), chosen, visit_least);
  selector.Gather(
      least.vectors(), cut, kMostKept, visit_least,
      [&](uint32_t slot, uint32_t vector, int i) { chunks[slot] = least.Position(vector, i); });

  const Span<Element> span(job.Row(row), job.columns);
  const auto in_row = [&](uint32_t vector) {
    const uint32_t in_chunk = vector & ((1U << plan.chunk_shift) - 1);
    return (chunks[vector >> plan.chunk_shift] << plan.chunk_shift) + in_chunk;
  };
  const auto visit = [&](uint32_t vector, auto work) {
    span.Visit(in_row(vector), [&](uint32_t i, uint32_t bits) { work(i, job.order.Key(bits)); });
  };
  const auto take = [&](uint32_t slot, uint32_t vector, int i) {
    columns[slot] = span.Position(in_row(vector), i);
  };
  // The chunks' cut holds the first k elements, and usually few more. Then the sort can drop those.
  const uint32_t vectors = chosen << plan.chunk_shift;
  uint32_t count = selector.Gather(vectors, {cut.key, job.kept}, kMostKept, visit, take);
  if (count > kMostKept || chosen < job.kept)
    count = selector.Gather(vectors, selector.FindCut<Element>(vectors, job.kept, visit), kMostKept,
                            visit, take);

  // A barrier does not wait for warps that have ended.
  const uint32_t slot = 2 * threadIdx.x;
  const uint32_t width = NetworkWidth(count);
  if (slot >= width && threadIdx.x >= kWarpThreads) return;
  const auto item_at = [&](uint32_t at) {
    return at < count ? Item::Of(job.order.Key(job.Row(row)[columns[at]]), at) : Item::kNone;
  };
  const Pair pair = SortRuns(Pair{item_at(slot), item_at(slot + 1)}, width, exchange);
  const SortJob<Element> own = job.Only(row);
  if (slot < job.kept) own.Emit(slot, columns[Item::PositionOf(pair.x)]);
  if (slot + 1 < job.kept) own.Emit(slot + 1, columns[Item::PositionOf(pair.y)]);
}

template <class Element>
void Enqueue(const SortJob<Element>& job, Queue* queue) {
  constexpr uint32_t kVectorItems = kPerVector<Element>;
  // Doubling the chunks halves the first selection's keys and doubles the second's.
  int shift = 0;
  while (job.columns / (kVectorItems << shift) > 2 * int64_t{job.kept} * (kVectorItems << shift))
    ++shift;
  const int64_t chunks =
      RoundUp(DivideUp(Span<Element>::MostVectors(job.columns), int64_t{1} << shift), kVectorItems);
  const Plan<Element> plan = {job, static_cast<uint32_t>(chunks), shift,
                              std::clamp(shift - 2, 0, 5), queue->Take<Element>(job.rows * chunks)};
  const auto blocks = static_cast<uint32_t>(DivideUp(chunks << plan.lane_shift, kChunkThreads));
  queue->Launch(FindLeastKeys<Element>, {job.rows * blocks, kChunkThreads}, plan, blocks);
  queue->Launch(SelectAndSort<Element>, {job.rows, kThreads}, plan);
}

}  // namespace truesum::ops::top_k

#endif  // TRUESUM_KERNELS_OPS_TOP_K_CUH_
