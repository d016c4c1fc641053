// index_add on a GPU.
//
// The exact mode groups the source rows by target row; see grouping.cuh. A thread then sums a few
// columns of one segment. Most groups are one segment, so the source is read once, and each named
// row of the target is read and written once. Longer groups leave partial sums for a last kernel.

#include <algorithm>

#include "kernels/arithmetic/integer_sum.h"
#include "kernels/arithmetic/running_sum.h"
#include "kernels/ops/grouping.cuh"

namespace truesum::ops {
namespace {

constexpr int kResidentBlocks = 3;

// kWidth neighbours in a row: a vector where the addresses allow it, or else one element.
template <int kWidth>
struct Piece {
  static TRUESUM_INLINE Piece At(const uint16_t* address) {
    if constexpr (kWidth == 1) {
      return {Repeat(*address)};
    } else {
      const uint4 words = *reinterpret_cast<const uint4*>(address);
      return {{{words.x, words.y, words.z, words.w}}};
    }
  }

  TRUESUM_INLINE void StoreAt(uint16_t* address) const {
    const uint32_t* words = vector.words;
    if constexpr (kWidth == 1) {
      *address = static_cast<uint16_t>(words[0]);
    } else {
      *reinterpret_cast<uint4*>(address) = {words[0], words[1], words[2], words[3]};
    }
  }

  Vector vector;
};

// Calls work(row, column) for this thread's share of the pieces of `rows` rows.
template <int kWidth, class Work>
TRUESUM_INLINE void ForEachPiece(int64_t rows, int64_t columns, Work work) {
  const int64_t pieces = columns / kWidth;
  if (pieces == 0) return;
  const int64_t threads = int64_t{gridDim.x} * kIndexThreads;
  const int64_t row_step = threads / pieces;
  const int64_t piece_step = threads % pieces;
  for (int64_t row = ThreadInGrid() / pieces, piece = ThreadInGrid() % pieces; row < rows;) {
    work(row, piece * kWidth);
    piece += piece_step;
    row += row_step + (piece >= pieces ? 1 : 0);
    if (piece >= pieces) piece -= pieces;
  }
}

// Sums one column of a whole group again, in integers.
template <class Format>
TRUESUM_RARE uint16_t Settle(uint16_t old, const uint16_t* column, int64_t columns,
                             const uint32_t* members, uint32_t count) {
  IntegerSum<Format> sum(old);
  for (uint32_t i = 0; i < count; ++i) sum.Add(column[members[i] * columns]);
  uint16_t result = 0;
  sum.Round(MakeDivisor(1), &result);
  return result;
}

template <class Format, int kWidth>
__global__ void __launch_bounds__(kIndexThreads, kResidentBlocks)
    SumSegments(Grouping grouping, RunningSum<Format>* partials) {
  constexpr uint32_t kBatch = 4;
  const IndexAddJob& job = grouping.job;
  if (grouping.totals->bad.inverse != 0) return;
  ForEachPiece<kWidth>(grouping.totals->segments(), job.columns, [&](int64_t at, int64_t column) {
    const Members segment = grouping.segments[at];
    uint16_t* target = job.target + segment.target_row * job.columns + column;
    Piece<kWidth> old = {Repeat(Format::kIdentityWord)};
    if (segment.partial == kWholeGroup) old = Piece<kWidth>::At(target);
    RunningSum<Format> sums[kWidth];
    TRUESUM_UNROLL
    for (int i = 0; i < kWidth; ++i)
      sums[i] = RunningSum<Format>(ElementOf<uint16_t>(old.vector, i));

    const uint32_t* members = grouping.members + segment.first;
    for (uint32_t first = 0; first < segment.count; first += kBatch) {
      Piece<kWidth> batch[kBatch] = {};
      TRUESUM_UNROLL
      for (uint32_t b = 0; b < kBatch; ++b) {
        if (first + b < segment.count)
          batch[b] = Piece<kWidth>::At(job.source + members[first + b] * job.columns + column);
      }
      TRUESUM_UNROLL
      for (uint32_t b = 0; b < kBatch; ++b) {
        if (first + b >= segment.count) break;
        TRUESUM_UNROLL
        for (int i = 0; i < kWidth; ++i) sums[i].Add(ElementOf<uint16_t>(batch[b].vector, i));
      }
    }

    if (segment.partial != kWholeGroup) {
      TRUESUM_UNROLL
      for (int i = 0; i < kWidth; ++i)
        partials[segment.partial * job.columns + column + i] = sums[i];
      return;
    }
    Piece<kWidth> result = {};
    uint32_t unproven = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      uint16_t element = 0;
      if (sums[i].Round(MakeDivisor(1), &element) != 0) {
        unproven |= 1U << i;
        element = ElementOf<uint16_t>(old.vector, i);
      }
      result.vector.words[i / 2] |= uint32_t{element} << i % 2 * 16;
    }
    result.StoreAt(target);
    // An unproven element still holds its old value.
    for (int i = 0; unproven != 0; ++i, unproven /= 2) {
      if (unproven % 2 == 0) continue;
      target[i] =
          Settle<Format>(target[i], job.source + column + i, job.columns, members, segment.count);
    }
  });
}

// A block takes `width` columns of a group at a time. Its threads share out each column's segments.
template <class Format>
__global__ void __launch_bounds__(kIndexThreads)
    SumPartials(Grouping grouping, RunningSum<Format>* partials, uint32_t width) {
  __shared__ Vector storage[kIndexThreads];  // Shared memory takes no constructor.
  auto* sums = reinterpret_cast<RunningSum<Format>*>(storage);
  static_assert(sizeof *sums == sizeof *storage);
  const IndexAddJob& job = grouping.job;
  if (grouping.totals->bad.inverse != 0) return;
  const int64_t strips = DivideUp(job.columns, width);
  const uint32_t shares = kIndexThreads / width;
  const uint32_t share = threadIdx.x / width;
  for (int64_t at = blockIdx.x; at < grouping.totals->long_groups * strips; at += gridDim.x) {
    const Members group = grouping.long_groups[at / strips];
    const int64_t column = at % strips * width + threadIdx.x % width;
    const uint32_t segments = (group.count + kSegmentMembers - 1) / kSegmentMembers;
    RunningSum<Format> sum;
    for (uint32_t i = share; i < segments && column < job.columns; i += shares)
      sum.Add(partials[(group.partial + i) * job.columns + column]);
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (share == 0 && column < job.columns) {
      for (uint32_t i = 1; i < min(shares, segments); ++i) sum.Add(sums[i * width + threadIdx.x]);
      uint16_t* target = job.target + group.target_row * job.columns + column;
      sum.Add(*target);
      uint16_t result = 0;
      *target = sum.Round(MakeDivisor(1), &result) == 0
                    ? result
                    : Settle<Format>(*target, job.source + column, job.columns,
                                     grouping.members + group.first, group.count);
    }
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kIndexThreads) CheckIndices(IndexAddJob job, BadIndex* bad) {
  const int64_t i = ThreadInGrid();
  if (i < job.source_rows && !job.InRange(job.index[i])) bad->Note(i);
}

template <Half kHalf, int kWidth>
__global__ void __launch_bounds__(kIndexThreads) AddAtomically(IndexAddJob job, BadIndex* bad) {
  if (bad->Report(job)) return;
  ForEachPiece<kWidth>(job.source_rows, job.columns, [&](int64_t row, int64_t column) {
    const Vector v = Piece<kWidth>::At(job.source + row * job.columns + column).vector;
    uint16_t* target = job.target + job.index[row] * job.columns + column;
    if constexpr (kWidth == 1) {
      AtomicAdd<Scope::kDevice, Atomics::kBest, kHalf>(target, ElementOf<uint16_t>(v, 0));
    } else {
      AtomicAddVector<Scope::kDevice, Atomics::kBest, kHalf>(
          target, {{v.words[0], v.words[1], v.words[2], v.words[3]}});
    }
  });
}

template <Half kHalf, int kWidth>
void EnqueueFor(const IndexAddJob& job, Queue* queue) {
  using Format = FormatOf<kHalf == Half::kBf16 ? Type::kBf16 : Type::kFp16>;
  // Segments differ in length, so several waves of blocks even out the load.
  const auto grid = [&](int64_t blocks) -> Grid {
    return {std::min<int64_t>(blocks, queue->gpu().multiprocessors * kResidentBlocks * 8),
            kIndexThreads};
  };
  const auto by_piece = [&](int64_t rows) {
    return grid(DivideUp(rows * (job.columns / kWidth), kIndexThreads));
  };

  if (job.atomic) {
    auto* bad = queue->Take<BadIndex>(1);
    queue->Clear();
    queue->Launch(CheckIndices, {DivideUp(job.source_rows, kIndexThreads), kIndexThreads}, job,
                  bad);
    return queue->Launch(AddAtomically<kHalf, kWidth>, by_piece(job.source_rows), job, bad);
  }
  const Grouping grouping = grouping::Enqueue(job, queue);
  auto* partials = queue->Take<RunningSum<Format>>(Grouping::MostPartials(job) * job.columns);
  queue->Launch(SumSegments<Format, kWidth>, by_piece(Grouping::MostSegments(job)), grouping,
                partials);
  uint32_t width = 1;
  while (width < kWarpThreads && width < job.columns) width *= 2;
  const int64_t strips = Grouping::MostLongGroups(job) * DivideUp(job.columns, width);
  if (strips != 0) queue->Launch(SumPartials<Format>, grid(strips), grouping, partials, width);
}

template <Half kHalf>
void EnqueueFor(const IndexAddJob& job, Queue* queue) {
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(job.target) |
                              reinterpret_cast<uintptr_t>(job.source) |
                              job.columns * sizeof *job.target;
  if (addresses % sizeof(Vector) != 0) return EnqueueFor<kHalf, 1>(job, queue);
  EnqueueFor<kHalf, kVectorItems>(job, queue);
}

}  // namespace

void Enqueue(const IndexAddJob& job, Queue* queue) {
  if (job.half == Half::kBf16) return EnqueueFor<Half::kBf16>(job, queue);
  EnqueueFor<Half::kFp16>(job, queue);
}

}  // namespace truesum::ops
