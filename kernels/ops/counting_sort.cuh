// The sort of very long rows of 16-bit keys without indices. There are only 65,536 keys, so it
// counts each, and writes the output from the counts alone. An element costs 4 bytes of traffic.
//
// Zeros and NaNs have several patterns for one key. The output first gets one of them throughout.
// Then each part of the row that holds another copies its zeros and NaNs over, in their order.

#ifndef TRUESUM_KERNELS_OPS_COUNTING_SORT_CUH_
#define TRUESUM_KERNELS_OPS_COUNTING_SORT_CUH_

#include <cub/block/block_scan.cuh>

#include "kernels/ops/queue.h"
#include "kernels/ops/span.h"

namespace truesum::ops::counting_sort {

using Span = ops::Span<uint16_t>;
using SortJob = ops::SortJob<uint16_t>;

constexpr uint32_t kVectorItems = Span::kVectorItems;
constexpr uint32_t kLeastColumns = 1 << 19;  // Below this, the counters cost more than they save.
constexpr uint32_t kKeys = 1 << 16;
constexpr int kThreads = 1024;
constexpr int kFillThreads = 256;
constexpr uint32_t kFillVectors = 4 * kFillThreads;
constexpr uint32_t kScanBlocks = kKeys / (4 * kThreads);
constexpr uint32_t kNan = 0x7FFF;

struct Specials {
  uint32_t zeros;
  uint32_t nans;
  uint32_t has_other_patterns;
};

struct Plan {
  SortJob job;
  uint32_t parts;  // A row is cut into so many, which all but the last have the next length.
  uint32_t part_length;
  uint32_t slices;     // Shared memory holds the counters of only one slice of the keys.
  uint32_t* counts;    // By row and key.
  uint32_t* starts;    // By row and key: how many elements have a lower key.
  Specials* specials;  // By row and part.

  TRUESUM_INLINE Span Part(uint32_t row_and_part) const {
    const uint32_t first = row_and_part % parts * part_length;
    return {job.Row(row_and_part / parts) + first, min(part_length, job.columns - first)};
  }
};

using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// The slices of a part run side by side, so all but one find its elements in the cache.
static __global__ void __launch_bounds__(kThreads) Count(Plan plan) {
  extern __shared__ uint32_t counters[];
  const Order<uint16_t> order = plan.job.order;
  const uint32_t row_and_part = blockIdx.x / plan.slices;
  const uint32_t slice_keys = kKeys / plan.slices;
  const uint32_t first_key = blockIdx.x % plan.slices * slice_keys;
  for (uint32_t i = threadIdx.x; i < slice_keys; i += kThreads) counters[i] = 0;
  __syncthreads();

  const Span span = plan.Part(row_and_part);
  bool other_patterns = false;
  span.VisitEvery(threadIdx.x, kThreads, span.vectors(), [&](uint32_t, uint32_t bits) {
    const uint32_t i = order.Key(bits) - first_key;
    if (i < slice_keys) atomicAdd(&counters[i], 1);
    other_patterns |= bits == 0x8000 || (bits & kNan) > order.infinity;
  });
  Specials& specials = plan.specials[row_and_part];
  if (__syncthreads_or(other_patterns) && threadIdx.x == 0 && first_key == 0)
    specials.has_other_patterns = 1;

  uint32_t* counts = plan.counts + int64_t{row_and_part / plan.parts} * kKeys;
  for (uint32_t i = threadIdx.x; i < slice_keys; i += kThreads) {
    const uint32_t count = counters[i];
    if (count == 0) continue;
    atomicAdd(&counts[first_key + i], count);
    if (first_key + i == order.Key(0)) specials.zeros = count;
    if (first_key + i == order.Key(kNan)) specials.nans = count;
  }
}

// A thread takes four keys. Each block sums the counts below its own again, and so waits for none.
static __global__ void __launch_bounds__(kThreads) FindStarts(Plan plan) {
  __shared__ Scan::TempStorage storage[2];
  const int64_t row = blockIdx.x / kScanBlocks;
  const auto* counts = reinterpret_cast<const uint4*>(plan.counts + row * kKeys);
  const uint32_t mine = blockIdx.x % kScanBlocks * kThreads + threadIdx.x;
  const auto sum_of = [](uint4 four) { return four.x + four.y + four.z + four.w; };
  uint32_t share = 0;
  for (uint32_t i = threadIdx.x; i < mine; i += kThreads) share += sum_of(counts[i]);
  const uint4 own = counts[mine];
  uint32_t below = 0;
  uint32_t start = 0;
  Scan(storage[0]).ExclusiveSum(share, share, below);
  Scan(storage[1]).ExclusiveSum(sum_of(own), start);
  start += below;
  reinterpret_cast<uint4*>(plan.starts + row * kKeys)[mine] = {
      start, start + own.x, start + own.x + own.y, start + own.x + own.y + own.z};
}

// The element at a position has the last key that starts there or before. All threads call this
// with the same position, and try 256 keys at a time.
TRUESUM_INLINE uint32_t FindKeyTogether(const uint32_t* starts, uint32_t position) {
  static_assert(kFillThreads * kFillThreads == kKeys);
  const uint32_t high = __syncthreads_count(starts[threadIdx.x * kFillThreads] <= position) - 1;
  return high * kFillThreads +
         __syncthreads_count(starts[high * kFillThreads + threadIdx.x] <= position) - 1;
}

// Raises each key to that of its position, which is at most `last_key`. The searches go in step, so
// that their loads overlap.
template <int kCount>
TRUESUM_INLINE void FindKeys(const uint32_t* starts, const uint32_t (&positions)[kCount],
                             uint32_t last_key, uint32_t (&keys)[kCount]) {
  for (uint32_t range = last_key - keys[0]; range != 0; range /= 2) {
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t key = min(keys[i] + (range + 1) / 2, last_key);
      if (starts[key] <= positions[i]) keys[i] = key;
    }
  }
}

static __global__ void __launch_bounds__(kFillThreads) Fill(Plan plan, uint32_t blocks_per_row) {
  const SortJob& job = plan.job;
  const int64_t row = blockIdx.x / blocks_per_row;
  const uint32_t* starts = plan.starts + row * kKeys;
  uint16_t* sorted = job.sorted + row * job.kept;
  const Span span(sorted, job.kept);
  const uint32_t first = blockIdx.x % blocks_per_row * kFillVectors;
  const uint32_t end = min(first + kFillVectors, span.vectors());
  const auto start_of = [&](uint32_t vector) { return vector == 0 ? 0 : span.Position(vector, 0); };
  const uint32_t last_key = FindKeyTogether(starts, min(start_of(end), job.kept) - 1);
  uint32_t key[] = {min(FindKeyTogether(starts, start_of(first)), last_key)};

  for (uint32_t vector = first + threadIdx.x; vector < end; vector += kFillThreads) {
    const uint32_t start[] = {start_of(vector)};
    FindKeys(starts, start, last_key, key);
    if (span.IsWhole(vector) &&
        (key[0] == last_key || starts[key[0] + 1] >= start[0] + kVectorItems)) {
      const uint32_t word = job.order.Bits(key[0]) * 0x10001;
      *reinterpret_cast<uint4*>(sorted + start[0]) = {word, word, word, word};
      continue;
    }
    uint32_t positions[kVectorItems];
    uint32_t keys[kVectorItems];
    TRUESUM_UNROLL
    for (uint32_t i = 0; i < kVectorItems; ++i) {
      positions[i] = span.Position(vector, i);
      keys[i] = key[0];
    }
    FindKeys(starts, positions, last_key, keys);
    TRUESUM_UNROLL
    for (uint32_t i = 0; i < kVectorItems; ++i) {
      if (positions[i] < job.kept) sorted[positions[i]] = job.order.Bits(keys[i]);
    }
  }
}

static __global__ void __launch_bounds__(kThreads) CopySpecials(Plan plan) {
  __shared__ Scan::TempStorage storage;
  if (plan.specials[blockIdx.x].has_other_patterns == 0) return;
  const SortJob& job = plan.job;
  const int64_t row = blockIdx.x / plan.parts;
  uint32_t next_zero = plan.starts[row * kKeys + job.order.Key(0)];
  uint32_t next_nan = plan.starts[row * kKeys + job.order.Key(kNan)];
  for (int64_t earlier = row * plan.parts; earlier < blockIdx.x; ++earlier) {
    next_zero += plan.specials[earlier].zeros;
    next_nan += plan.specials[earlier].nans;
  }

  // One scan counts both: zeros in the low half of a word, and NaNs in the high half.
  const auto weight = [&](uint32_t bits) -> uint32_t {
    return (bits & kNan) == 0 ? 1 : (bits & kNan) > job.order.infinity ? 1 << 16 : 0;
  };
  const Span span = plan.Part(blockIdx.x);
  for (uint32_t first = 0; first < span.vectors(); first += kThreads) {
    uint32_t own = 0;
    span.Visit(first + threadIdx.x, [&](uint32_t, uint32_t bits) { own += weight(bits); });
    if (__syncthreads_or(own != 0) == 0) continue;
    uint32_t before = 0;
    uint32_t total = 0;
    Scan(storage).ExclusiveSum(own, before, total);
    span.Visit(first + threadIdx.x, [&](uint32_t, uint32_t bits) {
      if (weight(bits) == 0) return;
      const uint32_t position =
          weight(bits) == 1 ? next_zero + (before & 0xFFFF) : next_nan + (before >> 16);
      if (position < job.kept) job.sorted[row * job.kept + position] = bits;
      before += weight(bits);
    });
    next_zero += total & 0xFFFF;
    next_nan += total >> 16;
  }
}

inline void Enqueue(const SortJob& job, Queue* queue) {
  int slices = 1;
  int slice_bytes = kKeys * sizeof(uint32_t);
  for (; slice_bytes > queue->gpu().shared_bytes; slice_bytes /= 2) slices *= 2;
  const int64_t wanted_parts = DivideUp(queue->gpu().multiprocessors, slices) / job.rows;
  const int64_t length = DivideUp(job.columns, wanted_parts != 0 ? wanted_parts : 1);

  Plan plan = {};
  plan.job = job;
  plan.part_length = static_cast<uint32_t>(RoundUp(length, kThreads * kVectorItems));
  plan.parts = static_cast<uint32_t>(DivideUp(job.columns, plan.part_length));
  plan.slices = slices;
  const int64_t all_parts = job.rows * plan.parts;
  plan.counts = queue->Take<uint32_t>(job.rows * kKeys);
  plan.specials = queue->Take<Specials>(all_parts);
  queue->ClearFrom(plan.counts);
  plan.starts = queue->Take<uint32_t>(job.rows * kKeys);
  const auto fill_blocks =
      static_cast<uint32_t>(DivideUp(Span::MostVectors(job.kept), kFillVectors));
  queue->Launch(Count, {all_parts * slices, kThreads, slice_bytes}, plan);
  queue->Launch(FindStarts, {job.rows * kScanBlocks, kThreads}, plan);
  queue->Launch(Fill, {job.rows * fill_blocks, kFillThreads}, plan, fill_blocks);
  queue->Launch(CopySpecials, {all_parts, kThreads}, plan);
}

}  // namespace truesum::ops::counting_sort

#endif  // TRUESUM_KERNELS_OPS_COUNTING_SORT_CUH_
