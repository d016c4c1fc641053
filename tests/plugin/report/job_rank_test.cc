#include "plugin/report/job_rank.h"

#include <gtest/gtest.h>

#include <array>

#include "plugin/base/environment.h"

namespace truesum::test {
namespace {

// A team is a rank, a size and a GPU.
int RankIn(const Variables& variables, const std::vector<std::array<int, 3>>& teams) {
  JobRank job_rank(ParseAllSettings(variables));
  for (const auto& [rank, size, ordinal] : teams) job_rank.Add(rank, size, ordinal);
  return job_rank.Get();
}

TEST(JobRank, IsThatInTheFirstOfTheLargestTeams) {
  EXPECT_EQ(RankIn({}, {{1, 2, 0}, {5, 8, 0}, {0, 8, 0}, {0, 4, 0}}), 5);
}

TEST(JobRank, IsTheLowestOfAProcessWithSeveralGpus) {
  EXPECT_EQ(RankIn({}, {{6, 8, 2}, {4, 8, 0}, {5, 8, 1}}), 4);
}

TEST(JobRank, IsTheInnermostLaunchersIfThatHasStartedTheRanks) {
  const Variables slurm = {{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}};
  Variables torchrun = slurm;
  torchrun.insert({{"RANK", "11"}, {"WORLD_SIZE", "16"}});
  EXPECT_EQ(RankIn(torchrun, {{1, 2, 0}}), 11);
  EXPECT_EQ(RankIn(slurm, {{11, 16, 0}}), 11);
  EXPECT_EQ(RankIn({{"RANK", "9"}, {"WORLD_SIZE", "4"}}, {{1, 2, 0}}), 1);
  EXPECT_LT(RankIn(torchrun, {}), 0);
}

}  // namespace
}  // namespace truesum::test
