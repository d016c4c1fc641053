// Runs a LocalJob. Its parts, up to kMaxAddends of them, all lie in this rank's memory.

#ifndef TRUESUM_KERNELS_LOCAL_LOCAL_H_
#define TRUESUM_KERNELS_LOCAL_LOCAL_H_

#include "kernels/arithmetic/general_sum.h"
#include "kernels/local/local_job.h"
#include "kernels/protocol/cursor.h"

namespace truesum {

template <class Format>
class Local {
 public:
  static TRUESUM_INLINE void Run(const LocalJob& job) {
    const Block block = Block::Mine();
    const int64_t first = int64_t{block.index} * block.threads + block.thread;
    const int64_t threads = int64_t{block.blocks} * block.threads;
    const auto each = [&](int64_t end, auto work) {
      for (int64_t i = first; i < end; i += threads) work(i);
    };
    auto* output = static_cast<Element*>(job.output);
    switch (job.kind) {
      case LocalJob::Kind::kExact:
        return each(DivideUp(job.elements, kPerVector<Element>),
                    [&](int64_t n) { SumExactly(job, n); });
      case LocalJob::Kind::kTally:
        return Tally(job, block);
      case LocalJob::Kind::kVoid:
        return each(job.elements, [&](int64_t i) { output[i] = Format::kNan; });
    }
  }

 private:
  using Element = typename Format::Element;

  static TRUESUM_INLINE double Widen(Element bits) { return ToFloat<Format>(bits); }

  static TRUESUM_INLINE void SumExactly(const LocalJob& job, int64_t n) {
    const auto first = At(static_cast<const Element*>(job.parts), job.elements, n);
    const auto addend = [&](int part) {
      return Load<const Element>({first.address + part * job.stride, first.left});
    };
    Vector result;
    if constexpr (Format::kGeneral) {
      const float only = job.scaled && job.scalars == nullptr ? ValueOf<Format>(job.scalar) : 1;
      const float* scalars = job.scaled && job.scalars == nullptr ? &only : job.scalars;
      // Elements past the end were read as zeros, but an infinite scalar makes them unsure.
      result = SumOfParts<Format>(addend, first.address, job.stride, job.count, {scalars},
                                  job.divisor, (1U << first.Elements()) - 1);
    } else {
      FastSum<Format> sum(Load(first));
      for (int part = 1; part < job.count; ++part) sum.Add(addend(part));
      const uint32_t unsure = sum.Round(job.divisor, &result);
      if (unsure != 0) {
        result =
            Settle<Format>(result, unsure, first.address, job.stride, job.count, job.divisor.value);
      }
    }
    Store(At(static_cast<Element*>(job.output), job.elements, n), result, job.output);
  }

  // Returns the value's position among all values of its type, in ascending order.
  static TRUESUM_INLINE int64_t Ordinal(Element bits) {
    return (bits & Format::kSignBit) != 0 ? -int64_t{bits & Format::kMagnitudeBits} : bits;
  }

  // Runs in one block, each of whose threads keeps a tally of its own.
  static TRUESUM_INLINE void Tally(const LocalJob& job, const Block& block) {
    ErrorTally* slot = static_cast<ErrorTally*>(job.output) + block.thread;
    ErrorTally tally = *slot;
    const auto* parts = static_cast<const Element*>(job.parts);
    for (int64_t i = block.thread; i < job.elements; i += block.threads) {
      const Element got = parts[i];
      const Element right = parts[job.stride + i];
      const Element got_magnitude = got & Format::kMagnitudeBits;
      const Element right_magnitude = right & Format::kMagnitudeBits;
      const int64_t signed_ulps = Ordinal(got) - Ordinal(right);
      const bool both_nan =
          got_magnitude >= Format::kLeastNan && right_magnitude >= Format::kLeastNan;
      ++tally.elements;
      if (signed_ulps != 0 && !both_nan) ++tally.misrounded;
      if (got_magnitude > Format::kLargest || right_magnitude > Format::kLargest) continue;
      const auto ulps = static_cast<uint64_t>(signed_ulps < 0 ? -signed_ulps : signed_ulps);
      if (ulps > tally.max_ulps) tally.max_ulps = ulps;
      const double value = Widen(right);
      const double error = Widen(got) - value;
      tally.error_squares += error * error;
      tally.value_squares += value * value;
      tally.error_times_value += error * value;
    }
    *slot = tally;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LOCAL_LOCAL_H_
