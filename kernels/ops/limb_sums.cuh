// The exact index_add of many short rows, which cost more to group than to add.
//
// Each element of the target, or cell, gets the limbs of an IntegerSum, and the addends go to those
// atomically. A first pass finds the few limbs that the source uses, and only those are touched. A
// cell also has marks, for what the limbs cannot say.

#ifndef TRUESUM_KERNELS_OPS_LIMB_SUMS_CUH_
#define TRUESUM_KERNELS_OPS_LIMB_SUMS_CUH_

#include "kernels/arithmetic/integer_sum.h"
#include "kernels/ops/bad_index.cuh"

namespace truesum::ops::limb_sums {

// The kinds of addend that a cell has had. The first two are noted only where they may matter.
enum Mark : uint32_t { kMinusZero = 1, kFinite = 2, kPlusInfinity = 4, kMinusInfinity = 8 };

struct Survey {
  // An addend of 0 changes a cell that is -0 or NaN. This bit says that the target has such a one.
  static constexpr uint32_t kTouchyTarget = 1U << 31;

  BadIndex bad;
  uint32_t limbs;  // It has a bit for each limb in use.
};

template <class Format>
struct Plan {
  using Element = typename Format::Element;
  using Sum = IntegerSum<Format>;

  IndexAddJob job;
  int64_t cells;
  Survey* survey;
  Word64* limbs;  // By limb and cell.
  uint32_t* marks;

  TRUESUM_INLINE Element& Target(int64_t row, int column) const {
    return static_cast<Element*>(job.target)[row * job.row_stride.target + job.At(column).target];
  }
  TRUESUM_INLINE Element Source(int64_t row, int column) const {
    return static_cast<const Element*>(
        job.source)[row * job.row_stride.source + job.At(column).source];
  }

  // Calls add(limb, part) for the parts of an addend. So few fp32 fit a limb whole.
  template <class AddPart>
  TRUESUM_INLINE void Split(Element addend, AddPart add) const {
    job.source_rows <= 1 << 24 ? Sum::Split(addend, add, /*whole=*/true) : Sum::Split(addend, add);
  }

  // Calls work(row, column) for this thread's share of so many rows.
  template <class Work>
  TRUESUM_INLINE void ForEach(int64_t rows, Work work) const {
    for (int64_t row = ThreadInGrid(); row < rows; row += ThreadsInGrid()) {
      TRUESUM_NO_UNROLL
      for (int column = 0; column < job.columns(); ++column) work(row, column);
    }
  }

  // Calls work(limb) for each limb in use.
  template <class Work>
  static TRUESUM_INLINE void ForEachLimb(uint32_t used, Work work) {
    for (used &= ~Survey::kTouchyTarget; used != 0; used &= used - 1)
      work(__ffs(static_cast<int>(used)) - 1);
  }
};

template <class Format>
__global__ void __launch_bounds__(kIndexThreads) Look(const __grid_constant__ Plan<Format> plan) {
  __shared__ uint32_t of_block;
  if (threadIdx.x == 0) of_block = 0;
  __syncthreads();
  uint32_t used = 0;
  plan.ForEach(plan.job.source_rows, [&](int64_t row, int column) {
    const auto addend = plan.Source(row, column);
    if (!plan.job.InRange(plan.job.index[row])) plan.survey->bad.Note(row);
    plan.Split(addend, [&](uint32_t limb, int64_t part) { used |= (part != 0 ? 1U : 0U) << limb; });
  });
  plan.ForEach(plan.job.target_rows, [&](int64_t row, int column) {
    const auto old = plan.Target(row, column);
    if (old == Format::kSignBit || (old & Format::kMagnitudeBits) >= Format::kLeastNan)
      used |= Survey::kTouchyTarget;
  });
  atomicOr(&of_block, used);
  __syncthreads();
  if (threadIdx.x == 0) atomicOr(&plan.survey->limbs, of_block);
}

template <class Format>
__global__ void __launch_bounds__(kIndexThreads) Clear(const __grid_constant__ Plan<Format> plan) {
  if (plan.survey->bad.Report(plan.job)) return;
  const uint32_t used = plan.survey->limbs;
  for (int64_t cell = ThreadInGrid(); cell < plan.cells; cell += ThreadsInGrid()) {
    plan.marks[cell] = 0;
    plan.ForEachLimb(used, [&](int limb) { plan.limbs[limb * plan.cells + cell] = 0; });
  }
}

template <class Format, class Element>
TRUESUM_INLINE uint32_t MarkOf(Element addend) {
  if (IntegerSum<Format>::IsFinite(addend))
    return addend == Format::kSignBit ? kMinusZero : kFinite;
  if ((addend & Format::kMagnitudeBits) >= Format::kLeastNan) return kPlusInfinity | kMinusInfinity;
  return addend == Format::kInfinity ? kPlusInfinity : kMinusInfinity;
}

// Atomics on one address take turns. So if many lanes name the row that the first does, they add up
// their parts first.
template <class Format>
__global__ void __launch_bounds__(kIndexThreads) Add(const __grid_constant__ Plan<Format> plan) {
  const IndexAddJob& job = plan.job;
  if (plan.survey->bad.found()) return;
  const uint32_t used = plan.survey->limbs;
  const uint32_t marks = (used & Survey::kTouchyTarget) != 0 ? ~0U : ~(kMinusZero | kFinite);
  plan.ForEach(RoundUp(job.source_rows, kWarpThreads), [&](int64_t i, int column) {
    const bool present = i < job.source_rows;
    const int64_t cell = present ? job.index[i] * job.columns() + column : -1;
    const auto addend = present ? plan.Source(i, column) : 0;
    const uint32_t mark = present ? MarkOf<Format>(addend) & marks : 0;
    if (mark != 0 && (LoadRelaxed(plan.marks + cell) & mark) != mark)
      atomicOr(plan.marks + cell, mark);
    const auto add = [&](uint32_t limb, int64_t part) {
      if (part != 0) atomicAdd(plan.limbs + limb * plan.cells + cell, static_cast<Word64>(part));
    };
    const bool as_first = cell == __shfl_sync(kWholeWarp, cell, 0);
    const bool hot = __popc(__ballot_sync(kWholeWarp, as_first)) > 4;
    if (!hot || !as_first) plan.Split(addend, add);
    if (!hot) return;
    plan.ForEachLimb(used, [&](uint32_t limb) {
      int64_t sum = 0;
      plan.Split(addend,
                 [&](uint32_t own, int64_t part) { sum += as_first && own == limb ? part : 0; });
      for (int distance = 1; distance < kWarpThreads; distance *= 2)
        sum += __shfl_xor_sync(kWholeWarp, sum, distance);
      if (threadIdx.x % kWarpThreads == 0) add(limb, sum);
    });
  });
}

template <class Format>
__global__ void __launch_bounds__(kIndexThreads) Round(const __grid_constant__ Plan<Format> plan) {
  using Sum = IntegerSum<Format>;
  if (plan.survey->bad.found()) return;
  const uint32_t used = plan.survey->limbs;
  plan.ForEach(plan.job.target_rows, [&](int64_t row, int column) {
    const int64_t cell = row * plan.job.columns() + column;
    const uint32_t marks = plan.marks[cell];
    Sum sum;
    bool changes = marks != 0;
    TRUESUM_UNROLL
    for (int limb = 0; limb < Sum::kLimbs; ++limb) {
      if ((used >> limb & 1) == 0) continue;
      const auto total = static_cast<int64_t>(plan.limbs[limb * plan.cells + cell]);
      sum.AddParts(limb, total);
      changes |= total != 0;
    }
    if (!changes) return;
    if (marks != kMinusZero) sum.Add(0);
    if ((marks & kPlusInfinity) != 0) sum.Add(Format::kInfinity);
    if ((marks & kMinusInfinity) != 0) sum.Add(Format::kInfinity | Format::kSignBit);
    sum.Add(plan.Target(row, column));
    sum.Round(MakeDivisor(1), &plan.Target(row, column));
  });
}

inline bool Suits(const IndexAddJob& job) {
  constexpr int64_t kShortRow = 2;
  constexpr int64_t kManyRows = 1 << 18;
  return job.columns() > 0 && job.columns() <= kShortRow && job.source_rows >= kManyRows &&
         job.target_rows <= job.source_rows;
}

template <class Format>
void Enqueue(const IndexAddJob& job, Queue* queue) {
  const int64_t cells = job.target_rows * job.columns();
  const Plan<Format> plan = {job, cells, queue->TakeZeros<Survey>(1),
                             queue->Take<Word64>(cells * IntegerSum<Format>::kLimbs),
                             queue->Take<uint32_t>(cells)};
  queue->Launch(Look<Format>, GridFor(job.source_rows, *queue), plan);
  queue->Launch(Clear<Format>, GridFor(cells, *queue), plan);
  queue->Launch(Add<Format>, GridFor(job.source_rows, *queue), plan);
  queue->Launch(Round<Format>, GridFor(job.target_rows, *queue), plan);
}

}  // namespace truesum::ops::limb_sums

#endif  // TRUESUM_KERNELS_OPS_LIMB_SUMS_CUH_
