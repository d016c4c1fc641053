// Work on one rank's own memory: a team of one rank, the audit, and a failed call's output.

#ifndef TRUESUM_KERNELS_LOCAL_LOCAL_JOB_H_
#define TRUESUM_KERNELS_LOCAL_LOCAL_JOB_H_

#include <cstdint>

#include "kernels/arithmetic/types.h"

namespace truesum {

// A tally is one thread's running totals of how far results are from the correctly rounded ones.
struct ErrorTally {
  uint64_t elements;
  uint64_t misrounded;
  uint64_t max_ulps;
  double error_squares;
  double value_squares;
  double error_times_value;
};
constexpr int kTallyThreads = 256;

struct LocalJob {
  enum class Kind : uint8_t {
    kExact,  // Sums parts of `type`, correctly rounded.
    kTally,  // Compares part 0 with the right part 1, and adds to kTallyThreads tallies.
    kVoid,   // Fills the output with NaN.
  };
  Kind kind;
  int count;  // There are this many parts, `stride` elements apart.
  Divisor divisor;
  const void* parts;
  int64_t stride;
  int64_t elements;
  void* output;
  Type type = Type::kBf16;

  // A scaled sum multiplies each part by its element of `scalars`, or its only part by `scalar`.
  bool scaled = false;
  Scalar scalar = {};
  const float* scalars = nullptr;

  bool general() const { return NeedsGeneralKernels(type, scaled, false); }
};

inline LocalJob ExactSumOf(int count, const void* parts, int64_t stride, int64_t elements,
                           int divisor, void* output) {
  return {LocalJob::Kind::kExact, count, MakeDivisor(divisor), parts, stride, elements, output};
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LOCAL_LOCAL_JOB_H_
