// What the times of a route's all-reduces say: which trial comes next, where the thresholds lie,
// and how fast the route is. The times are those of the slowest rank, so all ranks conclude alike.

#ifndef TRUESUM_PLUGIN_PLAN_TIMINGS_H_
#define TRUESUM_PLUGIN_PLAN_TIMINGS_H_

#include <array>
#include <vector>

#include "plugin/plan/planner.h"

namespace truesum {

inline constexpr int64_t kTrialBytes[] = {8 << 10, 32 << 10, 128 << 10, 512 << 10, 2 << 20};
inline constexpr Kernel kTrialKernels[] = {Kernel::kOneShot, Kernel::kTwoShot, Kernel::kPipeline};

// Microseconds for one size, by kernel. One that was not timed has 0.
using Timing = std::array<float, std::size(kTrialKernels)>;
// It goes by size, and may end early.
using Timings = std::vector<Timing>;

// Whether to time a kernel at the next size. It must fit, and not have lost to one for larger
// calls.
bool WorthTiming(const Plan& plan, const Timings& so_far, Kernel kernel);

// Whether the next size is sure to end within the time for all trials. Each size takes at most four
// times as long as the one before.
bool HasTimeForNext(double seconds_so_far, double seconds_of_last);

// A kernel that has not lost by the end of the trials keeps at least its `modelled` threshold.
Thresholds ThresholdsFrom(const Timings& timings, const Thresholds& modelled);

// The geometric mean of each size's best time.
double TypicalMicroseconds(const Timings& timings);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_TIMINGS_H_
