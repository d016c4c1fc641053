// Runs a LocalJob. Its addends, up to kMaxAddends of them, all lie in this rank's memory.

#ifndef TRUESUM_KERNELS_LOCAL_LOCAL_H_
#define TRUESUM_KERNELS_LOCAL_LOCAL_H_

#include "kernels/arithmetic/exact_sum.h"
#include "kernels/local/local_job.h"
#include "kernels/sum/result.h"

namespace truesum {

template <class Format>
class Local {
 public:
  static TRUESUM_INLINE void Run(const LocalJob& job) {
    const Block block = Block::Mine();
    const int64_t threads = int64_t{block.blocks} * block.threads;
    if (job.kind == LocalJob::Kind::kCompare) return Compare(job, block);
    for (int64_t offset = (int64_t{block.index} * block.threads + block.thread) * kVectorBytes;
         offset < job.sum.bytes; offset += threads * kVectorBytes) {
      const bool exact = job.kind == LocalJob::Kind::kExact;
      StoreResult(job.sum, offset, exact ? SumAt(job, offset) : Repeat(Format::kNanWord));
    }
  }

 private:
  using Element = typename Format::Element;

  static TRUESUM_INLINE double Widen(Element bits) { return ToFloat<Format>(bits); }

  static TRUESUM_INLINE Vector SumAt(const LocalJob& job, int64_t offset) {
    const Sum& sum = job.sum;
    const auto addend = [&](int n) {
      return At<Element>(sum.input + n * job.sum.stride_bytes, sum.bytes, offset);
    };
    if (sum.addends == 1 && !sum.scaled) {  // This is the usual call of a team of one rank.
      const Vector only[] = {Load(addend(0))};
      const float one[] = {1};
      return ExactSum(OneFormat<Format>(), AddendsInRegisters<1, false>{only, one, 1, false},
                      sum.divisor);
    }
    const bool own_scalar = sum.scaled && job.scalars == nullptr;
    const float scalar = own_scalar ? ScalarOf<Format>(sum) : 1;
    const AddendTable table = {sum.input + offset,
                               job.sum.stride_bytes,
                               sum.addends,
                               {own_scalar ? &scalar : job.scalars, own_scalar ? 0 : 1}};
    // Elements past the end are read as zeros, but an infinite scalar makes them unproven.
    return ExactSum(OneFormat<Format>(), InMemory(table, [&](int n) { return Load(addend(n)); }),
                    sum.divisor, (1U << addend(0).Count()) - 1);
  }

  // Returns the value's position among all values of its type, in ascending order.
  static TRUESUM_INLINE int64_t Ordinal(Element bits) {
    return (bits & Format::kSignBit) != 0 ? -int64_t{bits & Format::kMagnitudeBits} : bits;
  }

  // Runs in one block, each of whose threads keeps totals of its own.
  static TRUESUM_INLINE void Compare(const LocalJob& job, const Block& block) {
    ErrorStats* slot = reinterpret_cast<ErrorStats*>(job.sum.output) + block.thread;
    ErrorStats stats = *slot;
    const auto* results = reinterpret_cast<const Element*>(job.sum.input);
    const auto* exact = reinterpret_cast<const Element*>(job.sum.input + job.sum.stride_bytes);
    for (int64_t i = block.thread; i < job.sum.bytes / int{sizeof(Element)}; i += block.threads) {
      const Element got = results[i];
      const Element right = exact[i];
      const Element got_magnitude = got & Format::kMagnitudeBits;
      const Element right_magnitude = right & Format::kMagnitudeBits;
      const int64_t signed_ulps = Ordinal(got) - Ordinal(right);
      const bool both_nan =
          got_magnitude >= Format::kLeastNan && right_magnitude >= Format::kLeastNan;
      ++stats.elements;
      if (signed_ulps != 0 && !both_nan) ++stats.misrounded;
      if (got_magnitude > Format::kLargest || right_magnitude > Format::kLargest) continue;
      const auto ulps = static_cast<uint64_t>(signed_ulps < 0 ? -signed_ulps : signed_ulps);
      if (ulps > stats.max_ulps) stats.max_ulps = ulps;
      const double value = Widen(right);
      const double error = Widen(got) - value;
      stats.error_squares += error * error;
      stats.value_squares += value * value;
      stats.error_times_value += error * value;
    }
    *slot = stats;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LOCAL_LOCAL_H_
