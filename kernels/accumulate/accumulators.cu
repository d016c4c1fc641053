// The accumulators' kernels. A warp takes a tile of consecutive elements, a few for each lane, and
// uses no vector loads, so that arrays of any alignment are equally fast.

#include "kernels/accumulate/batch.cuh"
#include "kernels/accumulate/cuda.h"
#include "kernels/accumulate/steps.h"

namespace truesum::ops {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpThreads;
constexpr int kLaneElements = 8;
constexpr int kTileElements = kLaneElements * kWarpThreads;
constexpr int kBlockElements = kWarps * kTileElements;

using AccumulateBatch = Batch<AccumulateJob::Part, kBlockElements>;

TRUESUM_INLINE int Warp() { return static_cast<int>(threadIdx.x / kWarpThreads); }
TRUESUM_INLINE int InTile(int i) {
  return static_cast<int>(threadIdx.x % kWarpThreads) + i * kWarpThreads;
}

template <class Output>
TRUESUM_INLINE void Store(const Output (&values)[kLaneElements], int count, Output* tile) {
  TRUESUM_UNROLL
  for (int i = 0; i < kLaneElements; ++i) {
    if (InTile(i) < count) tile[InTile(i)] = values[i];
  }
}

// L1 gathers the loads of 12-byte elements, but each store would reach L2 as a third of many
// sectors. So the words pass through shared memory, and leave in order.
TRUESUM_INLINE void Store(const PackedBins (&values)[kLaneElements], int count, PackedBins* tile) {
  constexpr int kWords = sizeof(PackedBins) / sizeof(uint32_t);
  __shared__ uint32_t staged[kWarps][kWords * kTileElements];
  uint32_t* words = staged[Warp()];
  TRUESUM_UNROLL
  for (int i = 0; i < kWords * kLaneElements; ++i)
    words[kWords * InTile(i / kWords) + i % kWords] = values[i / kWords].words[i % kWords];
  __syncwarp();  // This also orders the warp's loads of the tile before its stores.
  TRUESUM_UNROLL
  for (int i = 0; i < kWords * kLaneElements; ++i) {
    if (InTile(i) < kWords * count) reinterpret_cast<uint32_t*>(tile)[InTile(i)] = words[InTile(i)];
  }
}

// Calls compute(index, values), and stores those. `left` elements remain from the tile's start.
template <class Output, class Compute>
TRUESUM_INLINE void RunTile(int64_t left, Output* tile, const Compute& compute) {
  const auto run = [&](int count) {
    int index[kLaneElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kLaneElements; ++i) index[i] = InTile(i) < count ? InTile(i) : 0;
    Output values[kLaneElements];
    compute(index, values);
    Store(values, count, tile);
  };
  // A whole tile gets code without bounds, whose addresses differ by constants.
  if (left >= kTileElements) {
    run(kTileElements);
  } else if (left > 0) {
    run(static_cast<int>(left));
  }
}

template <class Format, int kTogether>
__global__ void __launch_bounds__(kThreads)
    AccumulateKernel(const __grid_constant__ AccumulateBatch batch, int addends) {
  const AccumulateBatch::Share share = batch.ThisBlocksShare();
  const auto part = From<Format>(share.part, share.first_element + Warp() * kTileElements);
  RunTile(part.elements, part.bins, [&](const auto& index, auto& values) {
    Accumulate<Format, kTogether>(part, addends, index, values);
  });
}

template <class Step>
__global__ void __launch_bounds__(kThreads) ElementwiseKernel(const ElementwiseJob job) {
  const int64_t first = int64_t{blockIdx.x} * kBlockElements + Warp() * kTileElements;
  RunTile(job.elements - first, static_cast<typename Step::Output*>(job.output) + first,
          [&](const auto& index, auto& values) {
            TRUESUM_UNROLL
            for (int i = 0; i < kLaneElements; ++i) values[i] = Step::At(job, first + index[i]);
          });
}

}  // namespace

void Enqueue(const AccumulateJob& job, Queue* queue) {
  WithAddends(job, [&](auto format, auto together) {
    const auto kernel = AccumulateKernel<decltype(format), decltype(together)::value>;
    AccumulateBatch::ForEach(job.parts, [&](const AccumulateBatch& batch, int64_t blocks) {
      queue->Launch(kernel, {blocks, kThreads}, batch, job.addends);
    });
  });
}

void Enqueue(const ElementwiseJob& job, Queue* queue) {
  if (job.elements == 0) return;
  WithStep(job, [&](auto step) {
    queue->Launch(ElementwiseKernel<decltype(step)>,
                  {DivideUp(job.elements, kBlockElements), kThreads}, job);
  });
}

}  // namespace truesum::ops
