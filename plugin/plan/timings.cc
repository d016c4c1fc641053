#include "plugin/plan/timings.h"

#include <algorithm>
#include <cmath>

namespace truesum {
namespace {

float BestFrom(const Timing& timing, Kernel first) {
  float best = INFINITY;
  for (auto k = static_cast<size_t>(first); k < timing.size(); ++k) {
    if (timing[k] > 0) best = std::min(best, timing[k]);
  }
  return best;
}

// At so many of the first sizes, no kernel for larger calls beats this one.
size_t Wins(const Timings& timings, Kernel kernel) {
  const auto wins = [&](const Timing& timing) {
    return timing[static_cast<int>(kernel)] == BestFrom(timing, kernel);
  };
  return std::find_if_not(timings.begin(), timings.end(), wins) - timings.begin();
}

}  // namespace

bool WorthTiming(const Plan& plan, const Timings& so_far, Kernel kernel) {
  if (kernel == Kernel::kPipeline) return true;
  const int slices = kernel == Kernel::kTwoShot ? plan.layout.ranks : 1;
  return kTrialBytes[so_far.size()] <= MailboxBytes(plan.layout) * slices &&
         Wins(so_far, kernel) == so_far.size();
}

bool HasTimeForNext(double seconds_so_far, double seconds_of_last) {
  // The rest of 200 ms is for opening the second route.
  return seconds_so_far + 4 * seconds_of_last < 0.1;
}

Thresholds ThresholdsFrom(const Timings& timings) {
  // This lies halfway, as a ratio, between the last size that the kernel wins and the next.
  const auto limit = [&](Kernel kernel) { return kTrialBytes[0] / 2 << 2 * Wins(timings, kernel); };
  const int64_t by_mail = std::max(limit(Kernel::kOneShot), limit(Kernel::kTwoShot));
  // A reduce-scatter is the first of two shots.
  return {limit(Kernel::kOneShot), by_mail, limit(Kernel::kTwoShot), by_mail / 2};
}

double TypicalMicroseconds(const Timings& timings) {
  double logarithms = 0;
  for (const Timing& timing : timings) logarithms += std::log(BestFrom(timing, Kernel::kOneShot));
  return std::exp(logarithms / static_cast<double>(timings.size()));
}

}  // namespace truesum
