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
    if (!job.scaled) return;
    call_ = LoadRelaxed(Counter(job, block)) + 1;
    scalars_[0] = WithFormat(job.type, [&](auto f) { return ValueOf<decltype(f)>(job.scalar); });
  }

  TRUESUM_INLINE void Post(const Job& job, const Link& link) const {
    if (job.scaled) link.PostScalar(call_, BitsOfFloat(scalars_[0]));
  }

  template <bool kBriefly = false>
  TRUESUM_INLINE void Await(const Job& job, Link& link) {
    if (!job.scaled) return;
    link.RelayScalars(call_);
    link.AwaitScalars<kBriefly, kWidth>(
        call_, [&](int d, uint32_t bits) { scalars_[d] = FloatOfBits(bits); });
  }

  // The addends go by distance, and those from `count` on must be -0.
  TRUESUM_INLINE Vector Sum(const Job& job, const Vector (&addends)[kWidth], int count) const {
    return ExactSum(std::make_index_sequence<kWidth>(), job.type, addends, count, job.scaled,
                    scalars_, job.divisor);
  }

  // This takes what Link::Finish has returned, and returns that too.
  TRUESUM_INLINE bool Finish(const Job& job, const Block& block, bool finished) const {
    if (finished && job.scaled && block.thread == 0) StoreRelaxed(Counter(job, block), call_);
    return finished;
  }

 private:
  static TRUESUM_INLINE uint32_t* Counter(const Job& job, const Block& block) {
    return &ControlAt(job, 0)->counters.scaled_calls[block.index];
  }

  uint32_t call_ = 0;
  float scalars_[kWidth];
};

// The plain kernels have no scalars.
template <class Format, int kWidth>
class Adder<Format, kWidth, false> {
 public:
  TRUESUM_INLINE Adder(const Job& /*job*/, const Block& /*block*/) {}
  static TRUESUM_INLINE void Post(const Job& /*job*/, const Link& /*link*/) {}
  template <bool kBriefly = false>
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
