// Work on one rank's own memory: a team of one rank, the audit, and a failed call's output.

#ifndef TRUESUM_KERNELS_LOCAL_LOCAL_JOB_H_
#define TRUESUM_KERNELS_LOCAL_LOCAL_JOB_H_

#include "kernels/sum/sum.h"

namespace truesum {

// These are one thread's running totals of how far results are from the correctly rounded ones.
struct ErrorStats {
  uint64_t elements;
  uint64_t misrounded;
  uint64_t max_ulps;
  double error_squares;
  double value_squares;
  double error_times_value;
};
constexpr int kStatsThreads = 256;

struct LocalJob {
  enum class Kind : uint8_t {
    kExact,    // Computes the sum.
    kCompare,  // Compares addend 0 with the right addend 1. The output is kStatsThreads ErrorStats.
    kFillWithNan,
  };
  Kind kind;
  Sum sum;
  // A scaled sum may have a scalar for each addend here, in place of its own.
  const float* scalars = nullptr;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LOCAL_LOCAL_JOB_H_
