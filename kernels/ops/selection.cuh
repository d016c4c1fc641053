// Selects the first k elements of long rows, for a k that one block cannot sort.
//
// A row is cut into parts, which a block each takes. One pass for each byte of the keys finds the
// cut, the next counts each part's keys within it, and the last copies those out in their order.

#ifndef TRUESUM_KERNELS_OPS_SELECTION_CUH_
#define TRUESUM_KERNELS_OPS_SELECTION_CUH_

#include <algorithm>

#include "kernels/ops/queue.h"
#include "kernels/ops/selector.cuh"
#include "kernels/ops/span.h"

namespace truesum::ops::selection {

constexpr int kThreads = Selector::kThreads;

template <class Element>
struct Plan {
  SortJob<Element> job;
  uint32_t parts;  // Of a row. All but the last have the next length.
  uint32_t part_length;
  uint32_t* counts;  // By row, byte and digit.
  uint2* tallies;    // By row and part: its keys below the cut's, and those that equal it.
  Element* chosen;
  uint32_t* origins;

  TRUESUM_INLINE int64_t row() const { return blockIdx.x / parts; }
  TRUESUM_INLINE uint32_t part() const { return blockIdx.x % parts; }
  TRUESUM_INLINE Span<Element> Part() const {
    const uint32_t first = part() * part_length;
    return {job.Row(row()) + first, min(part_length, job.columns - first)};
  }
  TRUESUM_INLINE uint32_t* Count(int shift) const {
    return counts + (row() * sizeof(Element) + shift / 8) * Selector::kDigits + threadIdx.x;
  }

  // Calls work(i, key) for this thread's share of the part.
  template <class Work>
  TRUESUM_INLINE void ForEachKey(Work work) const {
    Part().VisitEvery(threadIdx.x, kThreads, Part().vectors(),
                      [&](uint32_t i, uint32_t bits) { work(i, job.order.Key(bits)); });
  }

  // Gives what the counts of the bytes from bit `known` up say of the cut.
  TRUESUM_INLINE Cut CutSoFar(Selector& selector, int known = 0) const {
    Cut cut = {0, job.kept};
    for (int shift = Order<Element>::kBits - 8; shift >= known; shift -= 8)
      cut = selector.Narrow(cut, shift, threadIdx.x < Selector::kDigits ? *Count(shift) : 0);
    return cut;
  }
};

template <class Element>
__global__ void __launch_bounds__(kThreads) CountDigits(Plan<Element> plan, int shift) {
  __shared__ Selector selector;
  const uint32_t count = selector.CountDigits(plan.CutSoFar(selector, shift + 8), shift,
                                              [&](auto work) { plan.ForEachKey(work); });
  if (count != 0) atomicAdd(plan.Count(shift), count);
}

template <class Element>
__global__ void __launch_bounds__(kThreads) Tally(Plan<Element> plan) {
  __shared__ Selector selector;
  const Cut cut = plan.CutSoFar(selector);
  uint2 own = {};
  plan.ForEachKey([&](uint32_t, uint32_t key) {
    own.x += key < cut.key ? 1 : 0;
    own.y += key == cut.key ? 1 : 0;
  });
  const uint2 all = {selector.Total(own.x), selector.Total(own.y)};
  if (threadIdx.x == 0) plan.tallies[blockIdx.x] = all;
}

template <class Element>
__global__ void __launch_bounds__(kThreads) CopyOut(Plan<Element> plan) {
  __shared__ Selector selector;
  const SortJob<Element>& job = plan.job;
  const Cut cut = plan.CutSoFar(selector);
  const uint2 earlier =
      threadIdx.x < plan.part() ? plan.tallies[plan.row() * plan.parts + threadIdx.x] : uint2{};
  const uint32_t lower_met = selector.Total(earlier.x);
  const uint32_t ties_met = selector.Total(earlier.y);
  const Span<Element> span = plan.Part();
  const auto visit = [&](uint32_t vector, auto work) {
    span.Visit(vector, [&](uint32_t i, uint32_t bits) { work(i, job.order.Key(bits)); });
  };
  const auto take = [&](uint32_t slot, uint32_t vector, int i) {
    const uint32_t column = plan.part() * plan.part_length + span.Position(vector, i);
    plan.chosen[plan.row() * job.kept + slot] = job.Row(plan.row())[column];
    plan.origins[plan.row() * job.kept + slot] = column;
  };
  selector.Gather(span.vectors(), cut, job.kept, visit, take, lower_met, ties_met);
}

// Returns the sort that remains.
template <class Element>
SortJob<Element> Enqueue(const SortJob<Element>& job, Queue* queue) {
  const int64_t wanted_parts =
      std::min<int64_t>(DivideUp(4 * queue->gpu().multiprocessors, job.rows), kThreads);
  Plan<Element> plan = {};
  plan.job = job;
  plan.part_length = RoundUp(DivideUp(job.columns, wanted_parts), kThreads * kPerVector<Element>);
  plan.parts = DivideUp(job.columns, plan.part_length);
  plan.counts = queue->TakeZeros<uint32_t>(job.rows * sizeof(Element) * Selector::kDigits);
  plan.tallies = queue->Take<uint2>(job.rows * plan.parts);
  plan.chosen = queue->Take<Element>(job.rows * job.kept);
  plan.origins = queue->Take<uint32_t>(job.rows * job.kept);
  const Grid grid = {job.rows * plan.parts, kThreads};
  for (int shift = Order<Element>::kBits - 8; shift >= 0; shift -= 8)
    queue->Launch(CountDigits<Element>, grid, plan, shift);
  queue->Launch(Tally<Element>, grid, plan);
  queue->Launch(CopyOut<Element>, grid, plan);
  SortJob<Element> rest = job;
  rest.keys = plan.chosen;
  rest.origins = plan.origins;
  rest.columns = job.kept;
  rest.input = {job.kept};
  return rest;
}

}  // namespace truesum::ops::selection

#endif  // TRUESUM_KERNELS_OPS_SELECTION_CUH_
