// What follows from a wait for other ranks, whatever the route.

#include <gtest/gtest.h>

#include "plugin/team/watchdog.h"

namespace truesum {
namespace {

Settings WithLimits(double warn_after_seconds, double timeout_seconds) {
  Settings settings;
  settings.warn_after_seconds = warn_after_seconds;
  settings.timeout_seconds = timeout_seconds;
  return settings;
}

TEST(Timeouts, WarnOnceAboutASteadyWaitAndNeverEndItByDefault) {
  Team team(WithLimits(60, 0));
  Timeout timeout(team);
  const auto logged = [&](const Stall& stall) {
    testing::internal::CaptureStderr();
    timeout.Check(stall);
    return testing::internal::GetCapturedStderr().find("still waiting for " + stall.whom) !=
           std::string::npos;
  };
  EXPECT_FALSE(logged({1, "rank 1", 59, true, {}}));
  EXPECT_FALSE(logged({1, "rank 1", 61, false, {}}));
  EXPECT_TRUE(logged({1, "rank 1", 61, true, {}}));
  EXPECT_FALSE(logged({1, "rank 1", 1e6, true, {}}));
  EXPECT_TRUE(logged({2, "rank 2", 1e6, true, {}}));
  EXPECT_TRUE(team.status().ok());
}

TEST(Timeouts, FailTheTeamWhenTheTimeIsUp) {
  Team team(WithLimits(0, 8));
  Timeout timeout(team);
  timeout.Check({1, "rank 1", 7.9, true, {}});
  EXPECT_TRUE(team.status().ok());
  timeout.Check({1, "rank 1", 8, false, {}});
  EXPECT_EQ(team.status().code, TRUESUM_TIMED_OUT);
  EXPECT_EQ(team.status().message, "timed out after 8.0 s waiting for rank 1 (TRUESUM_TIMEOUT)");
}

TEST(Timeouts, NameALostRankRatherThanTheTime) {
  for (const auto& [departure, message] :
       {std::pair(Departure{3, false, ""}, "rank 3 died or left while other ranks waited for it"),
        {Departure{3, true, "no memory"}, "rank 3 gave up: no memory"},
        {Departure{3, true, "rank 2 died", true}, "rank 2 died"}}) {
    Failure failure;
    Timeout(failure, 4).Check({3, "rank 3", 5, true, departure});
    EXPECT_EQ(failure.Get().code, TRUESUM_PEER_LOST);
    EXPECT_EQ(failure.Get().message, message);
  }
}

}  // namespace
}  // namespace truesum
