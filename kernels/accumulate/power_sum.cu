// The kernels of a norm. A block takes one chunk, and each thread has words of its own for it.

#include "kernels/accumulate/batch.cuh"
#include "kernels/accumulate/cuda.h"
#include "kernels/accumulate/power_sum.h"

namespace truesum::ops {
namespace {

constexpr int kThreads = 128;
constexpr int kThreadElements = 32;  // So many loads are in flight.
constexpr int kStepElements = kThreads * kThreadElements;

using PowerSumBatch = Batch<PowerSumJob::Part, power_sum::kChunkElements>;
using Atomic = unsigned long long;  // NOLINT(google-runtime-int): atomicAdd takes no uint64_t.

template <class Format, bool kSquare>
__global__ void __launch_bounds__(kThreads)
    PowerSumKernel(const __grid_constant__ PowerSumBatch batch, float power, uint64_t* sum) {
  __shared__ uint64_t totals[kPowerSumWords][kThreads];
  const auto thread = static_cast<int>(threadIdx.x);
  for (auto& word : totals) word[thread] = 0;

  const PowerSumBatch::Share share = batch.ThisBlocksShare();
  const auto* input =
      static_cast<const typename Format::Element*>(share.part.input) + share.first_element;
  const auto count = static_cast<int>(
      min(share.part.elements - share.first_element, int64_t{power_sum::kChunkElements}));
  const auto add = [&](typename Format::Element x) {
    const power_sum::Term term = power_sum::TermOf<kSquare>(ToFloat<Format>(x), power);
    totals[term.word][thread] += term.value;
  };
  int first = 0;
  // Other powers are rare, and too much code to unroll.
  for (; kSquare && first + kStepElements <= count; first += kStepElements) {
    typename Format::Element loaded[kThreadElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kThreadElements; ++i) loaded[i] = input[first + thread + i * kThreads];
    TRUESUM_UNROLL
    for (const auto x : loaded) add(x);
  }
  for (int i = first + thread; i < count; i += kThreads) add(input[i]);
  __syncthreads();

  if (thread >= kPowerSumWords) return;
  uint64_t total = 0;
  // Each thread starts in another bank.
  for (int i = 0; i < kThreads; ++i) total += totals[thread][(thread + i) % kThreads];
  power_sum::Spread(thread, total, [&](int word, uint64_t piece) {
    atomicAdd(reinterpret_cast<Atomic*>(sum + word), Atomic{piece});
  });
}

__global__ void RootKernel(const RootJob job) { *job.root = power_sum::Root(job.sum, job.power); }

}  // namespace

void Enqueue(const PowerSumJob& job, Queue* queue) {
  WithGradientFormat(job.type, [&](auto format) {
    using Format = decltype(format);
    auto* kernel = job.power == 2 ? PowerSumKernel<Format, true> : PowerSumKernel<Format, false>;
    PowerSumBatch::ForEach(job.parts, [&](const PowerSumBatch& batch, int64_t blocks) {
      queue->Launch(kernel, {blocks, kThreads}, batch, job.power, job.sum);
    });
  });
}

void Enqueue(const RootJob& job, Queue* queue) { queue->Launch(RootKernel, {1, 1}, job); }

}  // namespace truesum::ops
