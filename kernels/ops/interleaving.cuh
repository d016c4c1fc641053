// Copies between interleaved rows and dense ones, which the sorts of long rows need.

#ifndef TRUESUM_KERNELS_OPS_INTERLEAVING_CUH_
#define TRUESUM_KERNELS_OPS_INTERLEAVING_CUH_

#include "kernels/ops/queue.h"

namespace truesum::ops::interleaving {

constexpr int kThreads = 256;
constexpr int kRun = 16;  // So many elements fill at least a sector of the cache.

// A thread takes a run of one row, and its neighbours that of the rows which are interleaved with
// it.
struct Run {
  TRUESUM_INLINE Run(int64_t interleaved, int64_t length) {
    const int64_t runs = DivideUp(length, kRun);
    const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
    row = thread / interleaved / runs * interleaved + thread % interleaved;
    first = thread / interleaved % runs * kRun;
  }

  static Grid GridFor(int64_t rows, int64_t length) {
    return {DivideUp(rows * DivideUp(length, kRun), kThreads), kThreads};
  }

  int64_t row;
  int64_t first;
};

template <class Element>
struct alignas(16) DenseRun {
  Element elements[kRun];
};

template <class Element>
__global__ void __launch_bounds__(kThreads) Separate(SortJob<Element> job, DenseRun<Element>* to) {
  const int64_t stride = job.input.interleaved;
  const Run run(stride, job.columns);
  if (run.row >= job.rows) return;
  const Element* from = job.keys + job.input.Start(run.row) + run.first * stride;
  DenseRun<Element> dense;
  TRUESUM_UNROLL
  for (int i = 0; i < kRun; ++i)
    dense.elements[i] = run.first + i < job.columns ? from[i * stride] : 0;
  to[run.row * DivideUp(job.columns, kRun) + run.first / kRun] = dense;
}

// `dense` has the results that the job wants.
template <class Element>
__global__ void __launch_bounds__(kThreads)
    Interleave(SortJob<Element> dense, SortJob<Element> job) {
  const int64_t stride = job.output.interleaved;
  const Run run(stride, job.kept);
  if (run.row >= job.rows) return;
  const auto copy = [&](const auto* from, auto* to) {
    from += run.row * job.kept + run.first;
    to += job.output.Start(run.row) + run.first * stride;
    DenseRun<std::remove_pointer_t<decltype(to)>> loaded;
    TRUESUM_UNROLL
    for (int i = 0; i < kRun; ++i) loaded.elements[i] = run.first + i < job.kept ? from[i] : 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (run.first + i < job.kept) to[i * stride] = loaded.elements[i];
    }
  };
  copy(dense.sorted, job.sorted);
  if (job.indices != nullptr) copy(dense.indices, job.indices);
}

// Returns the job with a dense copy of its keys.
template <class Element>
SortJob<Element> SeparateInput(SortJob<Element> job, Queue* queue) {
  auto* runs = queue->Take<DenseRun<Element>>(job.rows * DivideUp(job.columns, kRun));
  queue->Launch(Separate<Element>, Run::GridFor(job.rows, job.columns), job, runs);
  job.keys = reinterpret_cast<Element*>(runs);
  job.input = {RoundUp(job.columns, kRun)};
  return job;
}

template <class Element, class Enqueue>
void WithDenseOutput(const SortJob<Element>& job, Queue* queue, Enqueue enqueue) {
  if (job.output.interleaved == 1) return enqueue(job, queue);
  SortJob<Element> dense = job;
  dense.output = {job.kept};
  dense.sorted = queue->Take<Element>(job.rows * job.kept);
  if (job.indices != nullptr) dense.indices = queue->Take<int64_t>(job.rows * job.kept);
  enqueue(dense, queue);
  queue->Launch(Interleave<Element>, Run::GridFor(job.rows, job.kept), dense, job);
}

}  // namespace truesum::ops::interleaving

#endif  // TRUESUM_KERNELS_OPS_INTERLEAVING_CUH_
