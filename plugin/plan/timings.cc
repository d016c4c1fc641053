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
  return kTrialBytes[so_far.size()] <= LamportBytes(plan.layout) * slices &&
         Wins(so_far, kernel) == so_far.size();
}

bool HasTimeForNext(double seconds_so_far, double seconds_of_last) {
  // The rest of 200 ms is for opening the second route.
  return seconds_so_far + 4 * seconds_of_last < 0.1;
}

Thresholds ThresholdsFrom(const Timings& timings, const Thresholds& modelled) {
  const auto limit = [&](Kernel kernel, int64_t if_unbeaten) {
    const size_t wins = Wins(timings, kernel);
    // This lies halfway, as a ratio, between the last size that the kernel wins and the next.
    const int64_t halfway = kTrialBytes[0] / 2 << 2 * wins;
    return wins < timings.size() ? halfway : std::max(halfway, if_unbeaten);
  };
  const int64_t one_shot = limit(Kernel::kOneShot, modelled.one_shot_all_reduce);
  const int64_t two_shot = limit(Kernel::kTwoShot, modelled.two_shot);
  // A reduce-scatter is the first of two shots.
  const int64_t uses_lamport = std::max(one_shot, two_shot);
  return {one_shot, uses_lamport, two_shot, uses_lamport / 2, uses_lamport / 2, modelled.read_all};
}

double TypicalMicroseconds(const Timings& timings) {
  double logarithms = 0;
  for (const Timing& timing : timings) logarithms += std::log(BestFrom(timing, Kernel::kOneShot));
  return std::exp(logarithms / static_cast<double>(timings.size()));
}

}  // namespace truesum
