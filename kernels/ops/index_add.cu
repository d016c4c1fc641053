// index_add on a GPU: the atomic one, and the choice between the two exact ones.

#include "kernels/ops/limb_sums.cuh"
#include "kernels/ops/segment_sums.cuh"

namespace truesum::ops {
namespace {

__global__ void __launch_bounds__(kIndexThreads) CheckIndices(IndexAddJob job, BadIndex* bad) {
  const int64_t i = ThreadInGrid();
  if (i < job.source_rows && !job.InRange(job.index[i])) bad->Note(i);
}

template <Type kType, int kWidth>
__global__ void __launch_bounds__(kIndexThreads)
    AddAtomically(const __grid_constant__ IndexAddJob job, BadIndex* bad) {
  using Element = typename FormatOf<kType>::Element;
  constexpr Half kHalf = kType == Type::kBf16 ? Half::kBf16 : Half::kFp16;
  if (bad->Report(job)) return;
  ForEachPiece<kWidth>(job, job.source_rows, [&](int64_t row, int64_t /*column*/, Offsets at) {
    const auto piece = Piece<Element, kWidth>::At(static_cast<const Element*>(job.source) +
                                                  row * job.row_stride.source + at.source);
    Element* target =
        static_cast<Element*>(job.target) + job.index[row] * job.row_stride.target + at.target;
    const uint32_t* words = piece.vector.words;
    if constexpr (kType == Type::kFp32) {
      TRUESUM_UNROLL
      for (int i = 0; i < kWidth; ++i)
        atomicAdd(reinterpret_cast<float*>(target + i), FloatOfBits(words[i]));
    } else if constexpr (kWidth == 1) {
      AtomicAdd<Scope::kDevice, Atomics::kBest, kHalf>(target, piece[0]);
    } else {
      AtomicAddVector<Scope::kDevice, Atomics::kBest, kHalf>(
          target, {{words[0], words[1], words[2], words[3]}});
    }
  });
}

template <Type kType, int kWidth>
void EnqueueFor(const IndexAddJob& job, Queue* queue) {
  if (job.atomic) {
    auto* bad = queue->TakeZeros<BadIndex>(1);
    queue->Launch(CheckIndices, {DivideUp(job.source_rows, kIndexThreads), kIndexThreads}, job,
                  bad);
    queue->Launch(AddAtomically<kType, kWidth>,
                  GridFor(job.source_rows * job.columns() / kWidth, *queue), job, bad);
  } else if (limb_sums::Suits(job)) {
    limb_sums::Enqueue<FormatOf<kType>>(job, queue);
  } else {
    segment_sums::Enqueue<FormatOf<kType>, kWidth>(job, queue);
  }
}

template <Type kType>
void EnqueueFor(const IndexAddJob& job, Queue* queue) {
  constexpr int kItems = kPerVector<typename FormatOf<kType>::Element>;
  int64_t steps = job.inner.size | job.row_stride.target | job.row_stride.source;
  for (const Axis& axis : job.outer) steps |= axis.stride.target | axis.stride.source;
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(job.target) | reinterpret_cast<uintptr_t>(job.source);
  const bool in_vectors = job.inner.stride.target == 1 && job.inner.stride.source == 1 &&
                          steps % kItems == 0 && addresses % sizeof(Vector) == 0;
  in_vectors ? EnqueueFor<kType, kItems>(job, queue) : EnqueueFor<kType, 1>(job, queue);
}

}  // namespace

void Enqueue(const IndexAddJob& job, Queue* queue) {
  if (job.type == Type::kFp32) return EnqueueFor<Type::kFp32>(job, queue);
  if (job.type == Type::kFp16) return EnqueueFor<Type::kFp16>(job, queue);
  EnqueueFor<Type::kBf16>(job, queue);
}

}  // namespace truesum::ops
