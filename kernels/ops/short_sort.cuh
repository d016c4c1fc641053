// Sorts of rows that fit one block. They read and write each element once, and need no workspace.
//
// An item is a key above its position, 16 bits each. Items differ, so any sort of them is stable.

#ifndef TRUESUM_KERNELS_OPS_SHORT_SORT_CUH_
#define TRUESUM_KERNELS_OPS_SHORT_SORT_CUH_

#include <cub/block/block_radix_sort.cuh>

#include "kernels/ops/queue.h"
#include "kernels/ops/span.h"

namespace truesum::ops {

constexpr uint32_t kShortRow = 4096;
constexpr uint32_t kNoItem = 0xFFFFFFFF;

TRUESUM_INLINE uint32_t Item(uint32_t key, uint32_t position) { return key << 16 | position; }
TRUESUM_INLINE uint32_t PositionOf(uint32_t item) { return item & 0xFFFF; }

// The least power of two, from 2 on, that holds `count` items.
constexpr uint32_t NetworkWidth(uint32_t count) {
  uint32_t width = 2;
  while (width < count) width *= 2;
  return width;
}

// Sorts each run of `width` items with a bitonic network. Thread t holds the items 2t and 2t + 1.
// `exchange` is shared memory with a pair for each thread.
TRUESUM_INLINE uint2 SortRuns(uint2 pair, uint32_t width, uint2* exchange) {
  const uint32_t position = 2 * threadIdx.x & (width - 1);
  for (uint32_t size = 2; size <= width; size *= 2) {
    const bool rising = (position & size) == 0;
    for (uint32_t distance = size / 4; distance != 0; distance /= 2) {  // In threads.
      uint2 other;
      if (distance < kWarpThreads) {
        other.x = __shfl_xor_sync(kWholeWarp, pair.x, static_cast<int>(distance));
        other.y = __shfl_xor_sync(kWholeWarp, pair.y, static_cast<int>(distance));
      } else {
        exchange[threadIdx.x] = pair;
        __syncthreads();
        other = exchange[threadIdx.x ^ distance];
        __syncthreads();
      }
      const bool keeps_less = ((threadIdx.x & distance) == 0) == rising;
      pair.x = keeps_less ? min(pair.x, other.x) : max(pair.x, other.x);
      pair.y = keeps_less ? min(pair.y, other.y) : max(pair.y, other.y);
    }
    if ((pair.x < pair.y) != rising) pair = {pair.y, pair.x};
  }
  return pair;
}

namespace short_sort {

constexpr int kNetworkThreads = 256;

TRUESUM_INLINE uint32_t ItemAt(const SortJob& job, int64_t row, uint32_t column) {
  if (row >= job.rows || column >= job.columns) return kNoItem;
  return Item(job.order.Key(job.Row(row)[column]), column);
}

// A block sorts several rows at once.
static __global__ void __launch_bounds__(kNetworkThreads) ByNetwork(SortJob job, uint32_t width) {
  __shared__ uint2 exchange[kNetworkThreads];
  const int64_t row = int64_t{blockIdx.x} * (2 * kNetworkThreads / width) + 2 * threadIdx.x / width;
  const uint32_t column = 2 * threadIdx.x & (width - 1);
  const uint2 pair =
      SortRuns({ItemAt(job, row, column), ItemAt(job, row, column + 1)}, width, exchange);
  if (row >= job.rows) return;
  job.Emit(row, column, PositionOf(pair.x));
  job.Emit(row, column + 1, PositionOf(pair.y));
}

template <int kThreads, int kItems>
static __global__ void __launch_bounds__(kThreads) ByDigits(SortJob job) {
  using Sort = cub::BlockRadixSort<uint32_t, kThreads, kItems>;
  __shared__ typename Sort::TempStorage storage;
  uint32_t items[kItems];
  TRUESUM_UNROLL
  for (int i = 0; i < kItems; ++i) items[i] = ItemAt(job, blockIdx.x, threadIdx.x * kItems + i);
  Sort(storage).SortBlockedToStriped(items, /*begin_bit=*/16);
  TRUESUM_UNROLL
  for (int i = 0; i < kItems; ++i)
    job.Emit(blockIdx.x, i * kThreads + threadIdx.x, PositionOf(items[i]));
}

inline void Enqueue(const SortJob& job, Queue* queue) {
  const uint32_t width = NetworkWidth(job.columns);
  if (width <= 2 * kNetworkThreads) {
    const int64_t blocks = DivideUp(job.rows, 2 * kNetworkThreads / width);
    queue->Launch(ByNetwork, {blocks, kNetworkThreads}, job, width);
  } else if (width <= 128 * 8) {
    queue->Launch(ByDigits<128, 8>, {job.rows, 128}, job);
  } else {
    queue->Launch(ByDigits<512, kShortRow / 512>, {job.rows, 512}, job);
  }
}

}  // namespace short_sort
}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_SHORT_SORT_CUH_
