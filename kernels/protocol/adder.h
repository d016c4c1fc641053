// An adder computes one thread's sums in a call. In a scaled sum the data travels unscaled, so the
// adder also brings every rank's scalar to the thread. Its steps come in the order given here.

#ifndef TRUESUM_KERNELS_PROTOCOL_ADDER_H_
#define TRUESUM_KERNELS_PROTOCOL_ADDER_H_

#include "kernels/arithmetic/general_sum.h"
#include "kernels/protocol/sync.h"

namespace truesum {

template <class Format, int kWidth, bool kGeneral = Format::kGeneral>
class Adder {
 public:
  // This reads memory, and so must come after BeginCall.
  TRUESUM_INLINE Adder(const Job& job, const Block& block) {
    TRUESUM_UNROLL
    for (float& scalar : scalars_) scalar = 1;
    if (!Scaled(job)) return;
    call_ = LoadRelaxed(Counter(job, block)) + 1;
    missing_ = (1U << job.ranks) - 2;
    scalars_[0] =
        WithItsFormat(job.type, [&](auto f) { return ValueOf<decltype(f)>(job.scalar()); });
  }

  TRUESUM_INLINE void Post(const Job& job, const Link& link) const {
    if (Scaled(job)) link.PostScalar(call_, BitsOfFloat(scalars_[0]));
  }

  // Looks once for the peers' scalars, and returns the distances whose are still missing. A caller
  // that waits for mail polls for both at once, and any other calls Await.
  TRUESUM_INLINE uint32_t Poll(const Link& link) {
    if (!Format::kMayScale || missing_ == 0) return 0;
    return missing_ = link.PollScalars<kWidth>(
               call_, missing_, [&](int d, uint32_t bits) { scalars_[d] = FloatOfBits(bits); });
  }

  TRUESUM_INLINE void Await(const Job& job, Link& link) {
    if (!Scaled(job)) return;
    link.RelayScalars(call_);
    link.AwaitAll([&] { return Poll(link); });
  }

  // The addends go by distance, and those from `count` on must be -0.
  TRUESUM_INLINE Vector Sum(const Job& job, const Vector (&addends)[kWidth], int count) const {
    if constexpr (Format::kTidy) {
      return SumInRegisters<Format::kMayScale>(
          [&](auto work) { return WithItsFormat(job.type, work); }, addends, count, job.scaled,
          scalars_, job.divisor);
    } else {
      return SumOfAnyType(std::make_index_sequence<kWidth>(), job.type, addends, count, job.scaled,
                          scalars_, job.divisor);
    }
  }

  // This takes what Link::Finish has returned, and returns that too.
  TRUESUM_INLINE bool Finish(const Job& job, const Block& block, bool finished) const {
    if (finished && Scaled(job) && block.thread == 0) StoreRelaxed(Counter(job, block), call_);
    return finished;
  }

 private:
  static TRUESUM_INLINE bool Scaled(const Job& job) { return Format::kMayScale && job.scaled; }

  template <class Work>
  static TRUESUM_INLINE auto WithItsFormat([[maybe_unused]] Type type, Work work) {
    if constexpr (Format::kTidy) {
      return work(typename Format::Known());
    } else {
      return WithFormat(type, work);
    }
  }

  static TRUESUM_INLINE uint32_t* Counter(const Job& job, const Block& block) {
    return &ControlAt(job, 0)->counters.scaled_calls[block.index];
  }

  uint32_t call_ = 0;
  uint32_t missing_ = 0;
  float scalars_[kWidth];
};

// The plain kernels have no scalars.
template <class Format, int kWidth>
class Adder<Format, kWidth, false> {
 public:
  TRUESUM_INLINE Adder(const Job& /*job*/, const Block& /*block*/) {}
  static TRUESUM_INLINE void Post(const Job& /*job*/, const Link& /*link*/) {}
  static TRUESUM_INLINE uint32_t Poll(const Link& /*link*/) { return 0; }
  static TRUESUM_INLINE void Await(const Job& /*job*/, Link& /*link*/) {}
  static TRUESUM_INLINE Vector Sum(const Job& job, const Vector (&addends)[kWidth], int count) {
    return ExactSum<Format>(addends, count, job.divisor);
  }
  static TRUESUM_INLINE bool Finish(const Job& /*job*/, const Block& /*block*/, bool finished) {
    return finished;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_ADDER_H_
