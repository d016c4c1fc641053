// The stable sort of long rows: a pass for each byte of the key, from the lowest on.
//
// A row is cut into tiles, and eight tiles make a part. A pass counts each tile's digits, sums the
// counts of earlier parts, and moves the elements. No block waits for another. Elements travel as
// their own bits, and columns in 32 bits until the last store, so with indices a 16-bit element
// costs 28 bytes of traffic.

#ifndef TRUESUM_KERNELS_OPS_RADIX_SORT_CUH_
#define TRUESUM_KERNELS_OPS_RADIX_SORT_CUH_

#include <cub/block/block_scan.cuh>
#include <type_traits>

#include "kernels/ops/queue.h"
#include "kernels/ops/span.h"

namespace truesum::ops::radix_sort {

constexpr int kDigits = 256;
constexpr int kThreads = kDigits;  // Each thread also keeps the state of one digit.
constexpr int kWarps = kThreads / kWarpThreads;
constexpr int kItems = 16;
constexpr uint32_t kTile = kThreads * kItems;
constexpr int kResidentBlocks = 4;
constexpr uint32_t kFewParts = 8;  // Each block sums so many counts itself.

template <class Element>
struct Pass {
  SortJob<Element> job;  // Its arrays are those of this pass.
  int shift;
  uint32_t tiles;  // Of a row, as is the next.
  uint32_t parts;
  uint32_t* origins;  // Those of the next pass.
  uint16_t* in_part;  // By row, tile and digit: the count in the part's earlier tiles.
  uint32_t* counts;   // By row, part and digit.
  uint32_t* totals;   // By row and digit. If this is not null, `counts` are those of earlier parts.

  TRUESUM_INLINE uint32_t Digit(uint32_t bits) const {
    return job.order.Key(bits) >> shift & (kDigits - 1);
  }
};

// A block takes a part, and each of its warps a tile.
template <class Element>
__global__ void __launch_bounds__(kThreads) Count(Pass<Element> pass) {
  __shared__ uint32_t counts[kWarps][kDigits];
  for (auto& of_warp : counts) of_warp[threadIdx.x] = 0;
  __syncthreads();
  const int64_t row = blockIdx.x / pass.parts;
  const uint32_t first_tile = blockIdx.x % pass.parts * kWarps;
  const uint32_t warp = threadIdx.x / kWarpThreads;
  if (first_tile + warp < pass.tiles) {
    const uint32_t first = (first_tile + warp) * kTile;
    const Span<Element> span(pass.job.Row(row) + first, min(kTile, pass.job.columns - first));
    span.VisitEvery(
        threadIdx.x % kWarpThreads, kWarpThreads, span.vectors(),
        [&](uint32_t, uint32_t bits) { atomicAdd(&counts[warp][pass.Digit(bits)], 1); });
  }
  __syncthreads();
  uint32_t sum = 0;
  for (uint32_t i = 0; i < kWarps && first_tile + i < pass.tiles; ++i) {
    pass.in_part[(row * pass.tiles + first_tile + i) * kDigits + threadIdx.x] = sum;
    sum += counts[i][threadIdx.x];
  }
  pass.counts[int64_t{blockIdx.x} * kDigits + threadIdx.x] = sum;
}

// A block takes 32 digits of one row, and each of its 32 warps a share of the parts.
template <class Element>
__global__ void __launch_bounds__(kWarpThreads* kWarpThreads) SumEarlierParts(Pass<Element> pass) {
  __shared__ uint32_t shares[kWarpThreads][kWarpThreads];
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t warp = threadIdx.x / kWarpThreads;
  const int64_t row = blockIdx.x / kWarps;
  const uint32_t digit = blockIdx.x % kWarps * kWarpThreads + lane;
  uint32_t* counts = pass.counts + row * pass.parts * kDigits + digit;
  const uint32_t first = pass.parts * warp / kWarpThreads;
  const uint32_t end = pass.parts * (warp + 1) / kWarpThreads;

  uint32_t sum = 0;
  for (uint32_t part = first; part < end; ++part) sum += counts[part * kDigits];
  shares[warp][lane] = sum;
  __syncthreads();
  sum = 0;
  for (uint32_t earlier = 0; earlier < warp; ++earlier) sum += shares[earlier][lane];
  for (uint32_t part = first; part < end; ++part) {
    const uint32_t count = counts[part * kDigits];
    counts[part * kDigits] = sum;
    sum += count;
  }
  if (warp == kWarpThreads - 1) pass.totals[row * kDigits + digit] = sum;
}

using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// Returns where the tile's first element with this thread's digit goes.
template <class Element>
TRUESUM_INLINE uint32_t FirstPosition(const Pass<Element>& pass, int64_t row, uint32_t tile,
                                      Scan::TempStorage& storage) {
  const uint32_t part = tile / kWarps;
  const uint32_t in_part = pass.in_part[(row * pass.tiles + tile) * kDigits + threadIdx.x];
  const uint32_t* counts = pass.counts + row * pass.parts * kDigits + threadIdx.x;
  uint32_t earlier = 0;
  uint32_t total = 0;
  if (pass.totals != nullptr) {
    earlier = counts[part * kDigits];
    total = pass.totals[row * kDigits + threadIdx.x];
  } else {
    for (uint32_t other = 0; other < pass.parts; ++other) {
      if (other == part) earlier = total;
      total += counts[other * kDigits];
    }
  }
  Scan(storage).ExclusiveSum(total, total);
  return total + earlier + in_part;
}

// Returns the lanes whose `word` has the same `bit` as this lane's. From C++ this takes three times
// the instructions.
TRUESUM_INLINE uint32_t LanesThatAgree(uint32_t word, uint32_t bit) {
  uint32_t lanes = word & bit;
  asm volatile(
      "{ .reg .pred clear; setp.eq.u32 clear, %0, 0; vote.sync.ballot.b32 %0, !clear, -1;"
      "@clear not.b32 %0, %0; }"
      : "+r"(lanes));
  return lanes;
}

// A 16-bit element's entry is its bits above its digit.
TRUESUM_INLINE uint32_t DigitOf(uint32_t entry) { return entry % kDigits; }

// Takes the next slots for the warp's entries, in the order of the lanes, and returns this lane's.
// A ballot for each bit takes less time than __match_any_sync does on varied digits.
TRUESUM_INLINE uint32_t TakeSlot(uint32_t entry, uint32_t* next_slots) {
  uint32_t peers = kWholeWarp;
  TRUESUM_UNROLL
  for (uint32_t bit = 1; bit < kDigits; bit *= 2) peers &= LanesThatAgree(entry, bit);
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t slot = next_slots[DigitOf(entry)] + __popc(peers & ((1U << lane) - 1));
  __syncwarp();
  if (peers >> lane == 1) next_slots[DigitOf(entry)] = slot + 1;
  __syncwarp();
  return slot;
}

// What a pass does about the columns that the elements came from.
enum class Columns { kIgnore, kRecord, kCarry, kDeliver };

// A block sorts its tile in shared memory first, so that neighbours in the output are stored
// together. It takes only one: neighbouring tiles then run at the same time, and complete each
// other's cache lines before those are evicted.
template <class Element, Columns kColumns>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) Move(Pass<Element> pass) {
  constexpr bool kNarrow = sizeof(Element) == 2;
  constexpr bool kHasOrigins = kColumns == Columns::kCarry || kColumns == Columns::kDeliver;
  __shared__ Scan::TempStorage storage;
  __shared__ uint32_t counts[kWarps][kDigits];
  __shared__ uint32_t slot_to_position[kDigits];
  __shared__ std::conditional_t<kColumns == Columns::kIgnore, uint1, uint2> slots[kTile];
  const SortJob<Element>& job = pass.job;
  const int64_t row = blockIdx.x / pass.tiles;
  const uint32_t tile = blockIdx.x % pass.tiles;
  const uint32_t warp = threadIdx.x / kWarpThreads;
  const uint32_t mine = tile * kTile + warp * kWarpThreads * kItems + threadIdx.x % kWarpThreads;
  const uint32_t filled = min(kTile, job.columns - tile * kTile);
  const int left = static_cast<int>(tile * kTile + filled - mine);

  const int64_t from = row * job.input.pitch + mine;
  uint32_t entries[kItems];
  [[maybe_unused]] uint32_t columns[kItems];
  TRUESUM_UNROLL
  for (int i = 0; i < kItems; ++i) {
    const int step = i * kWarpThreads;
    entries[i] = step < left ? (job.keys + from)[step] : 0;
    if constexpr (kHasOrigins) columns[i] = step < left ? (job.origins + from)[step] : 0;
  }
  for (auto& of_warp : counts) of_warp[threadIdx.x] = 0;
  const uint32_t first_position = FirstPosition(pass, row, tile, storage);
  __syncthreads();
  // A row's last tile is padded with the last digit, which leaves the padding in the last slots.
  const auto digit_at = [&](int i) {
    return pass.Digit(entries[i]) | (i * kWarpThreads < left ? 0 : kDigits - 1);
  };
  TRUESUM_UNROLL
  for (int i = 0; i < kItems; ++i) {
    const uint32_t digit = digit_at(i);
    atomicAdd(&counts[warp][digit], 1);
    if (kNarrow) entries[i] = __byte_perm(digit, entries[i], 0x5410);
  }
  __syncthreads();

  uint32_t next_slot = 0;
  for (const auto& of_warp : counts) next_slot += of_warp[threadIdx.x];
  Scan(storage).ExclusiveSum(next_slot, next_slot);
  slot_to_position[threadIdx.x] = first_position - next_slot;
  for (auto& of_warp : counts) {
    const uint32_t count = of_warp[threadIdx.x];
    of_warp[threadIdx.x] = next_slot;
    next_slot += count;
  }
  __syncthreads();

  TRUESUM_UNROLL
  for (int i = 0; i < kItems; ++i) {
    auto& slot = slots[TakeSlot(kNarrow ? entries[i] : digit_at(i), counts[warp])];
    slot.x = entries[i];
    if constexpr (kColumns == Columns::kRecord) slot.y = mine + i * kWarpThreads;
    if constexpr (kHasOrigins) slot.y = columns[i];
  }
  __syncthreads();

  for (uint32_t slot = threadIdx.x; slot < filled; slot += kThreads) {
    const auto item = slots[slot];
    const uint32_t position =
        slot_to_position[kNarrow ? DigitOf(item.x) : pass.Digit(item.x)] + slot;
    if (position >= job.kept) continue;
    const int64_t to = row * job.kept + position;
    job.sorted[to] = kNarrow ? item.x >> 16 : item.x;
    if constexpr (kColumns == Columns::kDeliver) {
      job.indices[to] = item.y;
    } else if constexpr (kColumns != Columns::kIgnore) {
      pass.origins[to] = item.y;
    }
  }
}

template <class Element>
auto MoveFor(const SortJob<Element>& job, bool last) {
  if (job.indices == nullptr) return Move<Element, Columns::kIgnore>;
  if (last) return Move<Element, Columns::kDeliver>;
  return job.origins == nullptr ? Move<Element, Columns::kRecord> : Move<Element, Columns::kCarry>;
}

// No rows may be interleaved.
template <class Element>
void Enqueue(const SortJob<Element>& job, Queue* queue) {
  constexpr int kPasses = sizeof(Element);
  const auto tiles = static_cast<uint32_t>(DivideUp(job.columns, kTile));
  const auto parts = static_cast<uint32_t>(DivideUp(tiles, kWarps));
  Element* bits[2] = {};
  uint32_t* origins[2] = {};
  for (int i = 0; i < kPasses / 2; ++i) {
    bits[i] = queue->Take<Element>(job.rows * job.columns);
    if (job.indices != nullptr) origins[i] = queue->Take<uint32_t>(job.rows * job.columns);
  }
  Pass<Element> pass = {job,
                        0,
                        tiles,
                        parts,
                        nullptr,
                        queue->Take<uint16_t>(job.rows * tiles * kDigits),
                        queue->Take<uint32_t>(job.rows * parts * kDigits),
                        parts > kFewParts ? queue->Take<uint32_t>(job.rows * kDigits) : nullptr};
  for (int n = 0; n < kPasses; ++n, pass.shift += 8) {
    const bool last = n == kPasses - 1;
    SortJob<Element>& now = pass.job;
    now.kept = last ? job.kept : job.columns;
    now.sorted = last ? job.sorted : bits[n % 2];
    pass.origins = origins[n % 2];
    queue->Launch(Count<Element>, {job.rows * parts, kThreads}, pass);
    if (parts > kFewParts) {
      queue->Launch(SumEarlierParts<Element>, {job.rows * kWarps, kWarpThreads * kWarpThreads},
                    pass);
    }
    queue->Launch(MoveFor(now, last), {job.rows * tiles, kThreads}, pass);
    now.keys = now.sorted;
    now.origins = pass.origins;
    now.input = {job.columns};
  }
}

}  // namespace truesum::ops::radix_sort

#endif  // TRUESUM_KERNELS_OPS_RADIX_SORT_CUH_
