// Sorts of rows that fit one block. They read and write each element once, and need no workspace.
//
// An item is a key above its position. Items differ, so any sort of them is stable.

#ifndef TRUESUM_KERNELS_OPS_SHORT_SORT_CUH_
#define TRUESUM_KERNELS_OPS_SHORT_SORT_CUH_

#include <cub/block/block_radix_sort.cuh>
#include <type_traits>

#include "kernels/ops/queue.h"
#include "kernels/ops/span.h"

namespace truesum::ops {

constexpr uint32_t kShortRow = 4096;

template <class Element>
struct Items {
  using Item = std::conditional_t<sizeof(Element) == 2, uint32_t, uint64_t>;
  struct alignas(2 * sizeof(Item)) Pair {
    Item x;
    Item y;
  };

  static constexpr Item kNone = ~Item{0};
  static constexpr int kKeyShift = Order<Element>::kBits;

  static TRUESUM_INLINE Item Of(uint32_t key, uint32_t position) {
    return Item{key} << kKeyShift | position;
  }
  static TRUESUM_INLINE uint32_t PositionOf(Item item) { return static_cast<uint16_t>(item); }
};

// The least power of two, from 2 on, that holds `count` items.
constexpr uint32_t NetworkWidth(uint32_t count) {
  uint32_t width = 2;
  while (width < count) width *= 2;
  return width;
}

// Sorts each run of `width` items with a bitonic network. Thread t holds the items 2t and 2t + 1.
// `exchange` is shared memory with a pair for each thread.
template <class Pair>
TRUESUM_INLINE Pair SortRuns(Pair pair, uint32_t width, Pair* exchange) {
  const uint32_t position = 2 * threadIdx.x & (width - 1);
  for (uint32_t size = 2; size <= width; size *= 2) {
    const bool rising = (position & size) == 0;
    // Distances count threads.
    const auto meet = [&](uint32_t distance, Pair other) {
      const bool keeps_less = ((threadIdx.x & distance) == 0) == rising;
      pair.x = keeps_less ? min(pair.x, other.x) : max(pair.x, other.x);
      pair.y = keeps_less ? min(pair.y, other.y) : max(pair.y, other.y);
    };
    for (uint32_t distance = size / 4; distance >= kWarpThreads; distance /= 2) {
      exchange[threadIdx.x] = pair;
      __syncthreads();
      meet(distance, exchange[threadIdx.x ^ distance]);
      __syncthreads();
    }
    TRUESUM_UNROLL
    for (int distance = kWarpThreads / 2; distance != 0; distance /= 2) {
      if (4 * distance > static_cast<int>(size)) continue;
      meet(distance, {__shfl_xor_sync(kWholeWarp, pair.x, distance),
                      __shfl_xor_sync(kWholeWarp, pair.y, distance)});
    }
    if ((pair.x < pair.y) != rising) pair = {pair.y, pair.x};
  }
  return pair;
}

namespace short_sort {

constexpr int kNetworkThreads = 256;
constexpr int kThreadItems = 8;

template <class Element>
TRUESUM_INLINE auto ItemAt(const SortJob<Element>& job, uint32_t column) {
  if (column >= job.columns) return Items<Element>::kNone;
  return Items<Element>::Of(job.order.Key(job.keys[column * job.input.interleaved]), column);
}

// A block sorts several rows at once.
template <class Element>
__global__ void __launch_bounds__(kNetworkThreads) ByNetwork(SortJob<Element> all, uint32_t width) {
  using Pair = typename Items<Element>::Pair;
  __shared__ Pair exchange[kNetworkThreads];
  const int64_t row = (int64_t{blockIdx.x} * kNetworkThreads + threadIdx.x) * 2 >>
                      (__ffs(static_cast<int>(width)) - 1);
  const uint32_t column = 2 * threadIdx.x & (width - 1);
  const SortJob<Element> job = all.Only(min(row, all.rows - 1));
  const Pair pair = SortRuns(Pair{ItemAt(job, column), ItemAt(job, column + 1)}, width, exchange);
  if (row >= job.rows) return;
  job.Emit(column, Items<Element>::PositionOf(pair.x));
  job.Emit(column + 1, Items<Element>::PositionOf(pair.y));
}

template <class Element, int kThreads>
__global__ void __launch_bounds__(kThreads) ByDigits(SortJob<Element> all) {
  const SortJob<Element> job = all.Only(blockIdx.x);
  using Item = typename Items<Element>::Item;
  using Sort = cub::BlockRadixSort<Item, kThreads, kThreadItems>;
  __shared__ typename Sort::TempStorage storage;
  Item items[kThreadItems];
  TRUESUM_UNROLL
  for (int i = 0; i < kThreadItems; ++i) items[i] = ItemAt(job, threadIdx.x * kThreadItems + i);
  Sort(storage).SortBlockedToStriped(items, Items<Element>::kKeyShift);
  TRUESUM_UNROLL
  for (int i = 0; i < kThreadItems; ++i)
    job.Emit(i * kThreads + threadIdx.x, Items<Element>::PositionOf(items[i]));
}

template <class Element>
void Enqueue(const SortJob<Element>& job, Queue* queue) {
  const uint32_t width = NetworkWidth(job.columns);
  if (width <= 2 * kNetworkThreads) {
    const int64_t blocks = DivideUp(job.rows, 2 * kNetworkThreads / width);
    return queue->Launch(ByNetwork<Element>, {blocks, kNetworkThreads}, job, width);
  }
  const auto threads = static_cast<int>(width / kThreadItems);
  static_assert(kShortRow == 512 * kThreadItems);
  const auto long_rows = threads == 256 ? ByDigits<Element, 256> : ByDigits<Element, 512>;
  queue->Launch(threads == 128 ? ByDigits<Element, 128> : long_rows, {job.rows, threads}, job);
}

}  // namespace short_sort
}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_SHORT_SORT_CUH_
