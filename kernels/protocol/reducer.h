// All that an algorithm needs of the sum's format and op. In a scaled sum the data travels
// unscaled, so the reducer also brings every rank's scalar to its thread.

#ifndef TRUESUM_KERNELS_PROTOCOL_REDUCER_H_
#define TRUESUM_KERNELS_PROTOCOL_REDUCER_H_

#include <utility>

#include "kernels/arithmetic/exact_sum.h"
#include "kernels/protocol/kernel_job.h"
#include "kernels/protocol/several_addends.h"
#include "kernels/protocol/sync.h"

namespace truesum {

template <class Same, size_t kIndex>
using OneFor = Same;

// One copy of this serves all the sums of a generic kernel. Each term is a parameter of its own,
// since those travel in registers and an array would not.
template <size_t... kIndex>
TRUESUM_OUT_OF_LINE Vector SumOfAnyType(Type type, int count, bool scaled, Divisor divisor,
                                        OneFor<Vector, kIndex>... addend,
                                        OneFor<float, kIndex>... scalar) {
  const Vector vectors[] = {addend...};
  const float scalars[] = {scalar...};
  const AddendsInRegisters<sizeof...(kIndex), true> addends = {vectors, scalars, count, scaled};
  return ExactSum(AnyFormat{type}, addends, divisor);
}

// A GPU lacks the registers for the widest sums, so those come through memory.
TRUESUM_OUT_OF_LINE Vector SumOfAnyType(Type type, AddendTable table, Divisor divisor) {
  const auto load = [&](int n) { return static_cast<const Vector*>(table.first)[n]; };
  return ExactSum(AnyFormat{type}, InMemory(table, load), divisor);
}

template <class Format>
TRUESUM_RARE void AddBySwapping(Vector* to, Vector v) {
  Format::template AddAtomically<Atomics::kCas>(to, v);
}

template <class Format>
TRUESUM_INLINE void AddAtomically(PushMode push, Vector* to, const Vector& v) {
  if constexpr (Format::kHasAtomics) {
    if (push == PushMode::kCasAtomic) return AddBySwapping<Format>(to, v);
    Format::template AddAtomically<Atomics::kBest>(to, v);
  }
}

TRUESUM_OUT_OF_LINE void AddAnyType(Type type, PushMode push, Vector* to, Vector v) {
  WithFormat(type, [&](auto format) { AddAtomically<decltype(format)>(push, to, v); });
}

// One thread's sums in a call. The steps up to Finish come in the order given here.
template <class J>
class Reducer {
 public:
  // This reads memory, and so must come after BeginCall.
  TRUESUM_INLINE Reducer(const J& job, const Block& block) : job_(job), block_(block) {
    TRUESUM_UNROLL
    for (float& scalar : scalars_) scalar = 1;
    if (!job.Scaled()) return;
    call_ = LoadRelaxed(Counter()) + 1;
    missing_ = (1U << job.Ranks()) - 2;
    scalars_[0] = job.ItsFormat()([&](auto f) { return ScalarOf<decltype(f)>(job.sum()); });
  }

  TRUESUM_INLINE void Post(const PeerSync& sync) const {
    if (job_.Scaled()) sync.PostScalar(call_, BitsOfFloat(scalars_[0]));
  }

  // Looks once for the peers' scalars, and returns the distances whose are still missing. A caller
  // that polls a Lamport buffer polls for both at once, and any other calls Await.
  TRUESUM_INLINE uint32_t Poll(const PeerSync& sync) {
    if (!J::kMayScale || missing_ == 0) return 0;
    return missing_ = sync.PollScalars<kWidth>(
               call_, missing_, [&](int d, uint32_t bits) { scalars_[d] = FloatOfBits(bits); });
  }

  TRUESUM_INLINE void Await(PeerSync& sync) {
    if (!job_.Scaled()) return;
    sync.RelayScalars(call_);
    sync.AwaitAll([&] { return Poll(sync); });
  }

  // The addends go by distance, and those of the ranks from `count` on must be Identity().
  TRUESUM_INLINE Vector Reduce(const Vector (&addends)[J::kWidth * J::kEach], int count) const {
    return ReduceAs(job_.ItsType(), job_.ItsDivisor(), addends, count);
  }

  // A generic kernel can also make a sum of another type and divisor than its job's.
  TRUESUM_INLINE Vector ReduceAs([[maybe_unused]] Type type, const Divisor& divisor,
                                 const Vector (&addends)[J::kWidth * J::kEach], int count) const {
    if constexpr (!J::kGeneric) {
      return ExactSum(job_.ItsFormat(),
                      AddendsInRegisters<kWidth * J::kEach, J::kMayScale>{
                          addends, scalars_, count * J::kEach, job_.Scaled()},
                      divisor);
    } else if constexpr (kWidth <= 8) {
      return OutOfLine(std::make_index_sequence<kWidth>(), type, divisor, addends, count);
    } else {
      const Scalars scalars = {job_.Scaled() ? scalars_ : nullptr};
      return SumOfAnyType(type, AddendTable{addends, kVectorBytes, count, scalars}, divisor);
    }
  }

  // Sums any number of addends a rank, in a kernel that takes any. This rank's first one is at
  // `own`. In `slots`, ranks lie a slot apart, and a rank's addends so many vectors.
  TRUESUM_INLINE Vector ReduceSeveral(const Cursor<uint8_t>& own, const Vector* slots,
                                      uint32_t addend_stride) const {
    const Operands& operands = job_.operands;
    const SeveralAddends addends = {own,
                                    operands.stride_bytes,
                                    slots,
                                    job_.slot_vectors,
                                    addend_stride,
                                    operands.addends_per_rank,
                                    operands.addends,
                                    {job_.Scaled() ? scalars_ : nullptr}};
    return SumOfAnyType(job_.ItsType(), addends, job_.ItsDivisor());
  }

  // This takes what PeerSync::Finish has returned, and returns that too.
  TRUESUM_INLINE bool Finish(bool finished) const {
    if (finished && job_.Scaled() && block_.thread == 0) StoreRelaxed(Counter(), call_);
    return finished;
  }

  TRUESUM_INLINE Vector Identity() const { return Repeat(IdentityWord(job_.ItsType())); }
  TRUESUM_INLINE Vector Nan() const { return Repeat(NanWord(job_.ItsType())); }

  // The sentinel is all NaNs in every type, and is sent as other NaNs.
  TRUESUM_INLINE Vector WithoutSentinel(const Vector& v) const {
    return WithoutSentinel(v, job_.ItsType());
  }
  TRUESUM_INLINE Vector WithoutSentinel(const Vector& v, Type type) const {
    const auto word = [&](uint32_t bits) {
      using Format = FormatOf<J::kType>;
      if (J::kGeneric || ((kSentinel - 1) & Format::kMagnitudeBits) < Format::kLeastNan)
        return bits == kSentinel ? NanWord(type) : bits;
      return bits < kSentinel - 1 ? bits : kSentinel - 1;  // This is one instruction.
    };
    return {{word(v.words[0]), word(v.words[1]), word(v.words[2]), word(v.words[3])}};
  }

  // Adds to a vector in a peer's staging buffer, as the job's PushMode says.
  TRUESUM_INLINE void AddTo(Vector* staged, const Vector& v) const {
    if constexpr (J::kGeneric) {
      AddAnyType(job_.ItsType(), job_.push, staged, v);
    } else {
      AddAtomically<FormatOf<J::kType>>(job_.push, staged, v);
    }
  }

  // Sums of two need no check, so the host can run them as one loop over a span. This returns how
  // many of so many vectors ReduceSpans takes.
  TRUESUM_INLINE uint32_t SpanVectors([[maybe_unused]] uint32_t vectors) const {
    if constexpr (kSumsSpans) {
      if (Spans::CanSumSpans() && job_.receives)
        return vectors / Spans::kLineVectors * Spans::kLineVectors;
    }
    return 0;
  }

  // With `reply`, the sums replace `theirs` too.
  TRUESUM_INLINE void ReduceSpans([[maybe_unused]] const void* own, [[maybe_unused]] Vector* theirs,
                                  [[maybe_unused]] uint32_t vectors, [[maybe_unused]] bool reply,
                                  [[maybe_unused]] void* sums) const {
    if constexpr (kSumsSpans) {
      auto sum = Spans::template SumSpans</*kReply=*/false>;
      if (reply) sum = Spans::template SumSpans</*kReply=*/true>;
      sum(own, theirs, vectors, job_.ItsDivisor(), sums);
    }
  }

 private:
  static constexpr int kWidth = J::kWidth;
  static_assert(J::kEach == 1 || !J::kMayScale, "the scalars go by distance");
  using Spans = SimdSum<FormatOf<J::kType>>;
  static constexpr bool kSumsSpans =
      kWidth == 2 && !J::kMayScale && kHasSimdSum<FormatOf<J::kType>> && J::kEach == 1;

  template <size_t... kIndex>
  TRUESUM_INLINE Vector OutOfLine(std::index_sequence<kIndex...> /*width*/, Type type,
                                  const Divisor& divisor, const Vector* addends, int count) const {
    return SumOfAnyType<kIndex...>(type, count, job_.Scaled(), divisor, addends[kIndex]...,
                                   scalars_[kIndex]...);
  }

  TRUESUM_INLINE uint32_t* Counter() const {
    return &ControlAt(job_, 0)->counters.scaled_calls[block_.index];
  }

  const J& job_;
  const Block block_;
  uint32_t call_ = 0;
  uint32_t missing_ = 0;
  float scalars_[kWidth * J::kEach];
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_REDUCER_H_
