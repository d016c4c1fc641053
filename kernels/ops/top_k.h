// The first k elements of long rows, for a k that one block can sort.
//
// A row of n elements is cut into chunks of about sqrt(n / k). The whole GPU finds each chunk's
// least key, which is the only pass over the row. The first k elements lie in the k chunks whose
// least keys come first. So one block for each row selects those chunks, selects from their
// elements, and sorts what is left. Ties go to the earlier chunk and column, so no input costs more
// than another.

#ifndef TRUESUM_KERNELS_OPS_TOP_K_H_
#define TRUESUM_KERNELS_OPS_TOP_K_H_

#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/ops/short_sort.h"

namespace truesum::ops::top_k {

constexpr int kThreads = 1024;
constexpr uint32_t kMostKept = 2 * kThreads;
constexpr int kChunkThreads = 256;
constexpr uint32_t kDigits = 256;

struct Plan {
  SortJob job;
  uint32_t chunks;  // Of a row. The last few may be empty, so that their keys fill whole vectors.
  int chunk_shift;  // A chunk has 2^chunk_shift vectors,
  int lane_shift;   // and 2^lane_shift lanes read it.
  uint32_t width;   // Of the network that sorts the result.
  uint16_t* least;  // By row and chunk.
};

static __global__ void __launch_bounds__(kChunkThreads)
    FindLeastKeys(Plan plan, uint32_t blocks_per_row) {
  const int64_t row = blockIdx.x / blocks_per_row;
  const uint32_t thread = blockIdx.x % blocks_per_row * kChunkThreads + threadIdx.x;
  const int lanes = 1 << plan.lane_shift;
  const uint32_t lane = thread & (lanes - 1);
  const uint32_t chunk = thread >> plan.lane_shift;
  const Span span(plan.job.Row(row), plan.job.columns);
  uint32_t least = Order::kPadding;
  span.VisitEvery((chunk << plan.chunk_shift) + lane, lanes,
                  min((chunk + 1) << plan.chunk_shift, span.vectors()),
                  [&](uint32_t, uint32_t bits) { least = min(least, plan.job.order.Key(bits)); });
  for (int distance = 1; distance < lanes; distance *= 2)
    least = min(least, __shfl_xor_sync(kAllLanes, least, distance));
  if (lane == 0 && chunk < plan.chunks) plan.least[row * plan.chunks + chunk] = least;
}

// Selects the least keys of a sequence, and of equal ones the earliest. All of a block's threads
// call it. The sequence is given by visit(vector, work), which calls work(i, key) for each of up to
// 8 keys.
class Selector {
 public:
  // Calls take(slot, vector, i, key) for each chosen key. Slots follow the order of the sequence.
  template <class Visit, class Take>
  TRUESUM_INLINE void Select(uint32_t vectors, uint32_t wanted, Visit visit, Take take) {
    // The last key chosen is found a byte at a time. `ties` ends as how many of it are wanted.
    uint32_t last_key = 0;
    uint32_t ties = wanted;
    TRUESUM_NO_UNROLL
    for (int shift = 8; shift >= 0; shift -= 8) {
      if (threadIdx.x < kDigits) counts_[threadIdx.x] = 0;
      __syncthreads();
      for (uint32_t vector = threadIdx.x; vector < vectors; vector += kThreads) {
        visit(vector, [&](uint32_t, uint32_t key) {
          const uint32_t digit = (key ^ last_key) >> shift;
          if (digit < kDigits) atomicAdd(&counts_[digit], 1);
        });
      }
      last_key |= FindDigit(&ties) << shift;
    }

    // One scan counts both: lower keys in the low half of a word, and ties in the high half.
    const auto weight = [&](uint32_t key) -> uint32_t {
      return key < last_key ? 1 : key == last_key ? 1 << 16 : 0;
    };
    uint32_t lower_met = 0;
    uint32_t ties_met = 0;
    for (uint32_t first = 0; lower_met + min(ties_met, ties) < wanted; first += kThreads) {
      const uint32_t vector = first + threadIdx.x;
      uint32_t own = 0;
      if (vector < vectors) visit(vector, [&](uint32_t, uint32_t key) { own += weight(key); });
      uint32_t before = 0;
      uint32_t total = 0;
      Scan(storage_).ExclusiveSum(own, before, total);
      if (own != 0) {
        visit(vector, [&](uint32_t i, uint32_t key) {
          const uint32_t ties_before = ties_met + (before >> 16);
          if (key < last_key || (key == last_key && ties_before < ties))
            take(lower_met + (before & 0xFFFF) + min(ties_before, ties), vector, i, key);
          before += weight(key);
        });
      }
      lower_met += total & 0xFFFF;
      ties_met += total >> 16;
      __syncthreads();
    }
  }

 private:
  using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // Returns the digit at which the counts reach *wanted, and takes the lower ones' off that.
  TRUESUM_INLINE uint32_t FindDigit(uint32_t* wanted) {
    __syncthreads();
    const uint32_t count = threadIdx.x < kDigits ? counts_[threadIdx.x] : 0;
    uint32_t lower = 0;
    Scan(storage_).ExclusiveSum(count, lower);
    if (lower < *wanted && *wanted <= lower + count) found_ = {threadIdx.x, lower};
    __syncthreads();
    *wanted -= found_.y;
    return found_.x;
  }

  Scan::TempStorage storage_;
  uint32_t counts_[kDigits];
  uint2 found_;
};

static __global__ void __launch_bounds__(kThreads) SelectAndSort(Plan plan) {
  __shared__ Selector selector;
  __shared__ uint32_t chunks[kMostKept];
  __shared__ uint32_t columns[kMostKept];
  __shared__ uint32_t items[kMostKept];
  __shared__ uint2 exchange[kThreads];
  const SortJob& job = plan.job;
  const int64_t row = blockIdx.x;

  const Span least(plan.least + row * plan.chunks, plan.chunks);
  const uint32_t chosen = min(job.kept, plan.chunks);
  selector.Select(
      least.vectors(), chosen, [&](uint32_t vector, auto work) { least.Visit(vector, work); },
      [&](uint32_t slot, uint32_t vector, uint32_t i, uint32_t) {
        chunks[slot] = least.Position(vector, i);
      });

  const Span span(job.Row(row), job.columns);
  const auto in_row = [&](uint32_t vector) {
    const uint32_t in_chunk = vector & ((1U << plan.chunk_shift) - 1);
    return (chunks[vector >> plan.chunk_shift] << plan.chunk_shift) + in_chunk;
  };
  selector.Select(
      chosen << plan.chunk_shift, job.kept,
      [&](uint32_t vector, auto work) {
        span.Visit(in_row(vector),
                   [&](uint32_t i, uint32_t bits) { work(i, job.order.Key(bits)); });
      },
      [&](uint32_t slot, uint32_t vector, uint32_t i, uint32_t key) {
        items[slot] = Item(key, slot);
        columns[slot] = span.Position(in_row(vector), i);
      });

  // A barrier does not wait for warps that have ended.
  const uint32_t slot = 2 * threadIdx.x;
  if (slot >= plan.width && threadIdx.x >= kWarpThreads) return;
  const auto item_at = [&](uint32_t at) { return at < job.kept ? items[at] : kNoItem; };
  const uint2 pair = SortRuns({item_at(slot), item_at(slot + 1)}, plan.width, exchange);
  if (slot < job.kept) job.Emit(row, slot, columns[PositionOf(pair.x)]);
  if (slot + 1 < job.kept) job.Emit(row, slot + 1, columns[PositionOf(pair.y)]);
}

inline void Enqueue(const SortJob& job, Queue* queue) {
  // Doubling the chunks halves the first selection's keys and doubles the second's.
  int shift = 0;
  while (job.columns / (kVectorItems << shift) > 2 * int64_t{job.kept} * (kVectorItems << shift))
    ++shift;
  const int64_t chunks =
      RoundUp(DivideUp(Span::MostVectors(job.columns), int64_t{1} << shift), kVectorItems);
  const Plan plan = {job,
                     static_cast<uint32_t>(chunks),
                     shift,
                     std::clamp(shift - 2, 0, 5),
                     NetworkWidth(job.kept),
                     queue->Take<uint16_t>(job.rows * chunks)};
  const auto blocks = static_cast<uint32_t>(DivideUp(chunks << plan.lane_shift, kChunkThreads));
  queue->Launch(FindLeastKeys, {job.rows * blocks, kChunkThreads}, plan, blocks);
  queue->Launch(SelectAndSort, {job.rows, kThreads}, plan);
}

}  // namespace truesum::ops::top_k

#endif  // TRUESUM_KERNELS_OPS_TOP_K_H_
