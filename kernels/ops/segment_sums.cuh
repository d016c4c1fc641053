// The exact index_add of rows that grouping.cuh has grouped.
//
// A thread sums a piece of one segment. Most groups are one segment, so the source is read once,
// and each named row of the target is read and written once. Longer groups leave partial sums for a
// second kernel. If that cannot prove a sum, the segments add it up again, in integers.

#ifndef TRUESUM_KERNELS_OPS_SEGMENT_SUMS_CUH_
#define TRUESUM_KERNELS_OPS_SEGMENT_SUMS_CUH_

#include "kernels/arithmetic/integer_sum.h"
#include "kernels/arithmetic/running_sum.h"
#include "kernels/ops/grouping.cuh"

namespace truesum::ops::segment_sums {

template <class Format>
struct Plan : Grouping {
  using Element = typename Format::Element;

  RunningSum<Format>* partials;  // By row of partial sums and column.
  // These go by long group and column. A hard sum awaits so many segments, and any other 0.
  uint32_t* awaited;
  Word64 (*limbs)[IntegerSum<Format>::kLimbs];

  TRUESUM_INLINE Element* Target(const Members& group, Offsets at) const {
    return static_cast<Element*>(job.target) + group.target_row * job.row_stride.target + at.target;
  }
  TRUESUM_INLINE const Element* Source(const Members& group, uint32_t member, Offsets at) const {
    return static_cast<const Element*>(job.source) +
           members[group.first + member] * job.row_stride.source + at.source;
  }
};

template <class Format>
TRUESUM_INLINE IntegerSum<Format> InIntegers(const Plan<Format>& plan, Members segment,
                                             Offsets at) {
  IntegerSum<Format> sum;
  for (uint32_t i = 0; i < segment.count; ++i) sum.Add(*plan.Source(segment, i, at));
  return sum;
}

template <class Format>
TRUESUM_INLINE void AddTo(typename Format::Element* target, IntegerSum<Format> sum) {
  sum.Add(*target);
  sum.Round(MakeDivisor(1), target);
}

template <class Format>
TRUESUM_RARE void Settle(const Plan<Format>& plan, Members group, Offsets at) {
  AddTo(plan.Target(group, at), InIntegers(plan, group, at));
}

template <class Format, int kWidth>
__global__ void __launch_bounds__(kIndexThreads, kIndexResidentBlocks)
    SumSegments(const __grid_constant__ Plan<Format> plan) {
  using Element = typename Format::Element;
  using Part = Piece<Element, kWidth>;
  constexpr uint32_t kBatch = kWidth == 1 ? 8 : 4;
  if (plan.totals->bad.found()) return;
  ForEachPiece<kWidth>(
      plan.job, plan.totals->segments(), [&](int64_t n, int64_t column, Offsets at) {
        const Members segment = plan.segments[n];
        Element* target = plan.Target(segment, at);
        Part old = {Repeat(Format::kIdentityWord)};
        if (segment.partial == kWholeGroup) old = Part::At(target);
        RunningSum<Format> sums[kWidth];
        TRUESUM_UNROLL
        for (int i = 0; i < kWidth; ++i) sums[i] = RunningSum<Format>(old[i]);

        for (uint32_t first = 0; first < segment.count; first += kBatch) {
          Part batch[kBatch] = {};
          TRUESUM_UNROLL
          for (uint32_t b = 0; b < kBatch; ++b) {
            if (first + b < segment.count) batch[b] = Part::At(plan.Source(segment, first + b, at));
          }
          TRUESUM_UNROLL
          for (uint32_t b = 0; b < kBatch; ++b) {
            if (first + b >= segment.count) break;
            TRUESUM_UNROLL
            for (int i = 0; i < kWidth; ++i) sums[i].Add(batch[b][i]);
          }
        }

        if (segment.partial != kWholeGroup) {
          TRUESUM_UNROLL
          for (int i = 0; i < kWidth; ++i)
            plan.partials[segment.partial * plan.job.columns() + column + i] = sums[i];
          return;
        }
        Part result = {};
        uint32_t unproven = 0;
        TRUESUM_UNROLL
        for (int i = 0; i < kWidth; ++i) {
          Element element = 0;
          if (sums[i].Round(MakeDivisor(1), &element) != 0) {
            unproven |= 1U << i;
            element = old[i];
          }
          result.Set(i, element);
        }
        result.StoreAt(target);
        // An unproven element still holds its old value.
        for (int i = 0; unproven != 0; ++i, unproven /= 2) {
          if (unproven % 2 != 0) Settle(plan, segment, {at.target + i, at.source + i});
        }
      });
}

// A block takes `width` columns of a group at a time. Its threads share out each column's segments.
template <class Format>
__global__ void __launch_bounds__(kIndexThreads)
    SumPartials(const __grid_constant__ Plan<Format> plan) {
  __shared__ Vector storage[kIndexThreads];  // Shared memory takes no constructor.
  auto* sums = reinterpret_cast<RunningSum<Format>*>(storage);
  static_assert(sizeof *sums == sizeof *storage);
  if (plan.totals->bad.found()) return;
  const int64_t columns = plan.job.columns();
  const uint32_t widest = plan.totals->most_segments <= 16 ? kIndexThreads : kWarpThreads;
  uint32_t width = 1;
  while (width < widest && width < columns) width *= 2;
  const int64_t strips = DivideUp(columns, width);
  const uint32_t shares = kIndexThreads / width;
  const uint32_t share = threadIdx.x / width;
  for (int64_t n = blockIdx.x; n < plan.totals->long_groups * strips; n += gridDim.x) {
    const Members group = plan.long_groups[n / strips];
    const int64_t column = n % strips * width + threadIdx.x % width;
    RunningSum<Format> sum;
    for (uint32_t i = share; i < group.segments() && column < columns; i += shares)
      sum.Add(plan.partials[(group.partial + i) * columns + column]);
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (share == 0 && column < columns) {
      for (uint32_t i = 1; i < min(shares, group.segments()); ++i)
        sum.Add(sums[i * width + threadIdx.x]);
      typename Format::Element* target = plan.Target(group, plan.job.At(column));
      sum.Add(*target);
      typename Format::Element result = 0;
      const bool hard = sum.Round(MakeDivisor(1), &result) != 0;
      const int64_t cell = group.long_group * columns + column;
      plan.awaited[cell] = hard ? group.segments() : 0;
      if (hard) {
        for (Word64& limb : plan.limbs[cell]) limb = 0;
        plan.totals->has_hard_sums = 1;
      } else {
        *target = result;
      }
    }
    __syncthreads();
  }
}

// The addends of a hard sum are finite, and not all -0. The last segment to add its own rounds it.
template <class Format>
__global__ void __launch_bounds__(kIndexThreads)
    SumHardOnes(const __grid_constant__ Plan<Format> plan) {
  constexpr int kLimbs = IntegerSum<Format>::kLimbs;
  if (plan.totals->has_hard_sums == 0) return;
  ForEachPiece<1>(plan.job, plan.totals->segments(), [&](int64_t n, int64_t column, Offsets at) {
    const Members segment = plan.segments[n];
    const int64_t cell = segment.long_group * plan.job.columns() + column;
    if (segment.partial == kWholeGroup || LoadRelaxed(plan.awaited + cell) == 0) return;
    IntegerSum<Format> sum = InIntegers(plan, segment, at);
    for (int i = 0; i < kLimbs; ++i) {
      if (sum.limb(i) != 0) atomicAdd(&plan.limbs[cell][i], static_cast<Word64>(sum.limb(i)));
    }
    __threadfence();
    if (atomicSub(plan.awaited + cell, 1) != 1) return;
    __threadfence();
    sum.Add(0);
    for (int i = 0; i < kLimbs; ++i)
      sum.limb(i) = static_cast<int64_t>(atomicAdd(&plan.limbs[cell][i], 0));
    AddTo(plan.Target(segment, at), sum);
  });
}

template <class Format, int kWidth>
void Enqueue(const IndexAddJob& job, Queue* queue) {
  const int64_t long_cells = Grouping::MostLongGroups(job) * job.columns();
  const Plan<Format> plan = {
      grouping::Enqueue(job, queue),
      queue->Take<RunningSum<Format>>(Grouping::MostPartials(job) * job.columns()),
      queue->Take<uint32_t>(long_cells),
      queue->Take<Word64[IntegerSum<Format>::kLimbs]>(long_cells)};
  const int64_t cells = Grouping::MostSegments(job) * job.columns();
  queue->Launch(SumSegments<Format, kWidth>, GridFor(cells / kWidth, *queue), plan);
  if (long_cells == 0) return;
  // These often have nothing to do, and then few blocks end sooner.
  const auto one_wave = [&](int64_t blocks) -> Grid {
    return {std::min<int64_t>(blocks, 6 * queue->gpu().multiprocessors), kIndexThreads};
  };
  const int64_t strips = Grouping::MostLongGroups(job) * DivideUp(job.columns(), kWarpThreads);
  queue->Launch(SumPartials<Format>, one_wave(strips), plan);
  queue->Launch(SumHardOnes<Format>, one_wave(DivideUp(cells, kIndexThreads)), plan);
}

}  // namespace truesum::ops::segment_sums

#endif  // TRUESUM_KERNELS_OPS_SEGMENT_SUMS_CUH_
