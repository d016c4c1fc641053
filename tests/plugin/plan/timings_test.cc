#include "plugin/plan/timings.h"

#include <gtest/gtest.h>

#include <cmath>
#include <utility>

namespace truesum::test {
namespace {

Plan PlanOfFourGpus() {
  TeamFacts team;
  team.ranks = 4;
  team.most_ranks_on_a_gpu = 1;
  team.multiprocessors = 128;
  return PlanPeerRoute(team);
}

// Four ranks on a link with this latency, and so many bytes in a microsecond.
Timings Simulated(float latency, float rate, double* seconds) {
  const Plan plan = PlanOfFourGpus();
  Timings timings;
  *seconds = 0;
  double last = 0;
  while (timings.size() < std::size(kTrialBytes) && HasTimeForNext(*seconds, last)) {
    const float once = static_cast<float>(kTrialBytes[timings.size()]) / rate;
    Timing timing = {latency + 3 * once, 2 * latency + 2 * once, 5 * latency + 1.5F * once};
    last = 0;
    for (const Kernel kernel : kTrialKernels) {
      float& time = timing[static_cast<int>(kernel)];
      if (!WorthTiming(plan, timings, kernel)) time = 0;
      last += 9e-6 * time;
    }
    timings.push_back(timing);
    *seconds += last;
  }
  return timings;
}

TEST(Timings, PutThresholdsWithinTwiceOfWhereTheKernelsCross) {
  for (const float rate : {5e3F, 12e3F, 25e3F, 50e3F}) {
    double seconds = 0;
    const Thresholds found =
        ThresholdsFrom(Simulated(2, rate, &seconds), PlanOfFourGpus().thresholds);
    EXPECT_NEAR(std::log2(static_cast<float>(found.one_shot_all_reduce) / (2 * rate)), 0, 1);
    EXPECT_NEAR(std::log2(static_cast<float>(found.two_shot) / (12 * rate)), 0, 1);
  }
}

TEST(Timings, EndInTimeOnAnyLinkAndTellTheFasterOne) {
  double slower = INFINITY;
  for (const float rate : {50.0F, 900.0F, 2e3F, 18e3F, 300e3F}) {
    double seconds = 0;
    Timings timings = Simulated(2, rate, &seconds);
    EXPECT_LT(seconds, 0.1) << rate;
    timings.resize(2);
    EXPECT_LT(TypicalMicroseconds(timings), std::exchange(slower, TypicalMicroseconds(timings)));
  }
}

TEST(Timings, ThatEndEarlyLeaveAnUnbeatenKernelItsModelledThreshold) {
  const Thresholds modelled = PlanOfFourGpus().thresholds;
  const Thresholds found = ThresholdsFrom({{2, 1, 3}}, modelled);
  EXPECT_LT(found.one_shot_all_reduce, kTrialBytes[0]);
  EXPECT_EQ(found.two_shot, modelled.two_shot);
}

TEST(Timings, YieldToSettingsAndToTheScratch) {
  Plan plan = PlanOfFourGpus();
  SharedSettings settings;
  settings.two_shot_bytes = 5;
  SetThresholds(ThresholdsFrom(Timings(std::size(kTrialBytes), {1, 2, 3}), {}), settings, &plan);
  EXPECT_EQ(plan.thresholds.one_shot_all_reduce, LamportBytes(plan.layout));
  EXPECT_EQ(plan.thresholds.two_shot, 5);
}

}  // namespace
}  // namespace truesum::test
