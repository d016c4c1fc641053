// The first k elements of long rows, for a k that one block can sort.
//
// A row of n elements is cut into chunks of about sqrt(n / k). The whole GPU finds each chunk's
// least key, which is the only pass over the row. The first k elements lie in the k chunks whose
// least keys come first. So one block for each row selects those chunks, selects from their
// elements, and sorts what is left. Ties go to the earlier chunk and column.

#ifndef TRUESUM_KERNELS_OPS_TOP_K_CUH_
#define TRUESUM_KERNELS_OPS_TOP_K_CUH_

#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/ops/short_sort.cuh"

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
    least = min(least, __shfl_xor_sync(kWholeWarp, least, distance));
  if (lane == 0 && chunk < plan.chunks) plan.least[row * plan.chunks + chunk] = least;
}

// The keys below `key`, and the first so many that equal it.
struct Cut {
  uint32_t key;
  uint32_t ties;
};

// Selects the least keys of a sequence. All of a block's threads call it. The sequence is given by
// visit(vector, work), which calls work(i, key) for each of up to 8 keys.
class Selector {
 public:
  // Finds the cut that holds `wanted` keys, a byte at a time.
  template <class Visit>
  TRUESUM_INLINE Cut FindCut(uint32_t vectors, uint32_t wanted, Visit visit) {
    Cut cut = {0, wanted};
    TRUESUM_NO_UNROLL
    for (int shift = 8; shift >= 0; shift -= 8) {
      if (threadIdx.x < kDigits) counts_[threadIdx.x] = 0;
      __syncthreads();
      for (uint32_t vector = threadIdx.x; vector < vectors; vector += kThreads) {
        visit(vector, [&](uint32_t, uint32_t key) {
          atomicAdd(&counts_[min((key ^ cut.key) >> shift, kDigits)], 1);
        });
      }
      cut.key |= FindDigit(&cut.ties) << shift;
    }
    return cut;
  }

  // Calls take(slot, vector, i) for the keys within the cut, with slots in the order of the
  // sequence. Returns how many there are, but takes no more than kMostKept.
  template <class Visit, class Take>
  TRUESUM_INLINE uint32_t Gather(uint32_t vectors, Cut cut, Visit visit, Take take) {
    uint32_t lower_met = 0;
    uint32_t ties_met = 0;
    for (uint32_t first = 0; first < vectors; first += kThreads) {
      const uint32_t vector = first + threadIdx.x;
      uint32_t lower = 0;  // These have a bit for each key of the vector.
      uint32_t tied = 0;
      if (vector < vectors) {
        visit(vector, [&](uint32_t i, uint32_t key) {
          if (key < cut.key) lower |= 1U << i;
          if (key == cut.key) tied |= 1U << i;
        });
      }
      // One scan counts both: lower keys in the low half of a word, and ties in the high half.
      uint32_t before = 0;
      uint32_t total = 0;
      Scan(storage_).ExclusiveSum(__popc(lower) | __popc(tied) << 16, before, total);
      uint32_t ties_before = ties_met + (before >> 16);
      uint32_t slot = lower_met + (before & 0xFFFF) + min(ties_before, cut.ties);
      for (uint32_t rest = ties_before < cut.ties ? lower | tied : lower;
           rest != 0 && slot < kMostKept; rest &= rest - 1) {
        const int i = __ffs(static_cast<int>(rest)) - 1;
        if ((lower >> i & 1) != 0 || ties_before++ < cut.ties) take(slot++, vector, i);
      }
      lower_met += total & 0xFFFF;
      ties_met += total >> 16;
      __syncthreads();
    }
    return lower_met + min(ties_met, cut.ties);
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
  uint32_t counts_[kDigits + 1];  // The last takes all other keys, which costs less than a branch.
  uint2 found_;
};

static __global__ void __launch_bounds__(kThreads) SelectAndSort(Plan plan) {
  __shared__ Selector selector;
  __shared__ uint32_t chunks[kMostKept];
  __shared__ uint32_t columns[kMostKept];
  __shared__ uint2 exchange[kThreads];
  const SortJob& job = plan.job;
  const int64_t row = blockIdx.x;

  const Span least(plan.least + row * plan.chunks, plan.chunks);
  const uint32_t chosen = min(job.kept, plan.chunks);
  const auto visit_least = [&](uint32_t vector, auto work) { least.Visit(vector, work); };
  const Cut cut = selector.FindCut(least.vectors(), chosen, visit_least);
  selector.Gather(least.vectors(), cut, visit_least, [&](uint32_t slot, uint32_t vector, int i) {
    chunks[slot] = least.Position(vector, i);
  });

  const Span span(job.Row(row), job.columns);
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
  uint32_t count = selector.Gather(vectors, {cut.key, job.kept}, visit, take);
  if (count > kMostKept || chosen < job.kept)
    count = selector.Gather(vectors, selector.FindCut(vectors, job.kept, visit), visit, take);

  // A barrier does not wait for warps that have ended.
  const uint32_t slot = 2 * threadIdx.x;
  const uint32_t width = NetworkWidth(count);
  if (slot >= width && threadIdx.x >= kWarpThreads) return;
  const auto item_at = [&](uint32_t at) {
    return at < count ? Item(job.order.Key(job.Row(row)[columns[at]]), at) : kNoItem;
  };
  const uint2 pair = SortRuns({item_at(slot), item_at(slot + 1)}, width, exchange);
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
  const Plan plan = {job, static_cast<uint32_t>(chunks), shift, std::clamp(shift - 2, 0, 5),
                     queue->Take<uint16_t>(job.rows * chunks)};
  const auto blocks = static_cast<uint32_t>(DivideUp(chunks << plan.lane_shift, kChunkThreads));
  queue->Launch(FindLeastKeys, {job.rows * blocks, kChunkThreads}, plan, blocks);
  queue->Launch(SelectAndSort, {job.rows, kThreads}, plan);
}

}  // namespace truesum::ops::top_k

#endif  // TRUESUM_KERNELS_OPS_TOP_K_CUH_
