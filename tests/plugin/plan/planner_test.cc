#include "plugin/plan/planner.h"

#include <gtest/gtest.h>

#include "tests/support/data.h"

namespace truesum::test {
namespace {

// Ranks on one node, each with a GPU of its own.
TeamFacts OnGpus(int ranks, int multiprocessors = 132) {
  TeamFacts team;
  team.ranks = ranks;
  team.most_ranks_on_a_gpu = 1;
  team.multiprocessors = multiprocessors;
  return team;
}

Call CallOf(Collective collective, int ranks, int64_t count) {
  return {{collective, ranks, count}, Type::kBf16, Op::kSum, nullptr, nullptr, nullptr};
}

// Whatever the settings ask, a call must fit the scratch of the algorithm that it gets.
void ExpectSensible(const Plan& plan, Call call) {
  Algorithm previous = Algorithm::kCopy;
  const int64_t slice_bytes =
      plan.on_network()
          ? 16 * plan.network.SliceVectors(RowKind::kAddends, Type::kBf16)
          : LamportBytes(plan.layout) / plan.layout.blocks * std::min(plan.blocks, call.max_blocks);
  int64_t& count = call.shape.count;
  for (count = 1; count < int64_t{1} << 34; count += count / 3 + 1) {
    const Choice choice = plan.Choose(call, false);
    ASSERT_GE(choice.algorithm, previous)
        << "a larger call went back to a smaller algorithm: " << count;
    ASSERT_LE(choice.blocks, call.max_blocks);
    previous = choice.algorithm;
    if (previous == Algorithm::kOneShot || previous == Algorithm::kExchange) {
      ASSERT_LE(2 * count, slice_bytes);
    } else if (previous == Algorithm::kTwoShot) {
      ASSERT_LE(2 * count, slice_bytes * call.shape.ranks);
      ASSERT_TRUE(call.shape.gathers());
    }
    const Algorithm on_shared = plan.Choose(call, true).algorithm;
    ASSERT_TRUE(on_shared == previous || on_shared == Algorithm::kDirect);
  }
  EXPECT_EQ(previous, plan.on_network() ? Algorithm::kChunked : Algorithm::kPipeline);
  EXPECT_EQ(plan.Choose(call, true).algorithm,
            plan.on_network() || plan.layout.in_host_memory ? previous : Algorithm::kDirect);
}

TEST(Planner, SuitsItsChoicesToFewBlocksAndToASharedGpu) {
  TeamFacts team = OnGpus(4);
  const Plan usual = PlanPeerRoute(team);
  team.max_blocks = 2;
  const Plan few = PlanPeerRoute(team);
  EXPECT_LT(few.thresholds.two_shot, usual.thresholds.two_shot);
  EXPECT_GT(few.layout.large_staging.slot_vectors, usual.layout.large_staging.slot_vectors);
  EXPECT_LE(few.layout.large_staging.bytes, usual.layout.large_staging.bytes);
  EXPECT_TRUE(usual.spares_root);
  EXPECT_FALSE(few.spares_root);
  team = OnGpus(4);
  team.most_ranks_on_a_gpu = 4;
  EXPECT_FALSE(PlanPeerRoute(team).spares_root);
}

TEST(Planner, ChoosesWhatFitsAndGrowsWithTheCount) {
  for (uint64_t trial = 0; trial < 2000 && !HasFailure(); ++trial) {
    const auto draw = [trial](int stream, uint64_t bound) {
      return static_cast<int>(Hash(9, stream, trial) % bound);
    };
    const auto setting = [&](int stream) {
      return draw(stream, 2) == 0 ? kUnset : (int64_t{1} << draw(stream + 1, 40)) - 1;
    };
    const bool network = draw(0, 4) == 0;
    TeamFacts team = OnGpus(2 + draw(1, network ? 4095 : 15), 1 + draw(2, 200));
    team.most_ranks_on_a_gpu = draw(3, 3) == 0 ? team.ranks : draw(4, 2);
    team.max_blocks = draw(5, 2) == 0 ? kUnset : 1 + draw(6, 200);
    team.settings.one_shot_bytes = setting(10);
    team.settings.two_shot_bytes = setting(20);
    team.settings.exchange_bytes = setting(30);
    const Plan plan = network
                          ? PlanNetworkRoute(team, Rails::Flat(team.ranks), draw(7, 2) == 0, true)
                          : (trial % 3 == 0 ? PlanHostRoute : PlanPeerRoute)(team);
    SCOPED_TRACE(trial);
    // This is all that a communicator holds until it reduces.
    ASSERT_LE(plan.layout.bytes, size_t{14} << 20);
    ASSERT_LE(plan.network.bytes(), 56 << 20);
    for (const Collective collective : {Collective::kAllReduce, Collective::kReduceScatter}) {
      Call call = CallOf(collective, team.ranks, 0);
      if (draw(8, 2) == 0) call.max_blocks = 1 + draw(9, 8);
      ExpectSensible(plan, call);
    }
  }
}

TEST(Planner, SettingsMoveThresholdsToTheByte) {
  TeamFacts team = OnGpus(4);
  team.settings.one_shot_bytes = 800;
  team.settings.two_shot_bytes = 2000;
  const auto choose = [&](Collective collective, int64_t count) {
    return PlanPeerRoute(team).Choose(CallOf(collective, 4, count), false).algorithm;
  };
  EXPECT_EQ(choose(Collective::kAllReduce, 400), Algorithm::kOneShot);
  EXPECT_EQ(choose(Collective::kAllReduce, 401), Algorithm::kTwoShot);
  EXPECT_EQ(choose(Collective::kAllReduce, 1000), Algorithm::kTwoShot);
  EXPECT_EQ(choose(Collective::kAllReduce, 1001), Algorithm::kPipeline);
  EXPECT_EQ(choose(Collective::kReduceScatter, 100), Algorithm::kOneShot);
  EXPECT_EQ(choose(Collective::kReduceScatter, 101), Algorithm::kPipeline);
}

// In place, a rank would overwrite addends that its peers have yet to read.
TEST(Planner, LetsRanksReadAllInputsOnlyOutOfPlaceAndNotOverPcie) {
  constexpr int64_t kCount = 1 << 20;
  std::vector<uint16_t> buffer(2 * kCount);
  const auto reads_all = [&](const TeamFacts& team, int64_t output) {
    Call call = CallOf(Collective::kAllReduce, team.ranks, kCount);
    call.send = buffer.data();
    call.recv = buffer.data() + output;
    const Choice choice = PlanPeerRoute(team).Choose(call, true);
    EXPECT_EQ(choice.algorithm, Algorithm::kDirect);
    return choice.reads_all;
  };
  TeamFacts pair = OnGpus(2);
  EXPECT_TRUE(reads_all(pair, kCount));
  EXPECT_FALSE(reads_all(pair, 0));
  EXPECT_FALSE(reads_all(OnGpus(8), kCount));
  pair.over_pcie = true;
  EXPECT_FALSE(reads_all(pair, kCount));
}

TEST(Planner, LeavesOneShotSoonerWithMoreRanks) {
  const auto one_shot_bytes = [](int ranks) {
    return PlanPeerRoute(OnGpus(ranks)).thresholds.one_shot_all_reduce;
  };
  for (int ranks = 3; ranks <= 16; ++ranks)
    EXPECT_LT(one_shot_bytes(ranks), one_shot_bytes(ranks - 1)) << ranks;
}

TEST(Planner, UsesAQuarterOfTheGpuUnlessSettingsSayOtherwise) {
  const auto blocks = [](int multiprocessors, int64_t max_blocks, int64_t limit, int sharing = 1) {
    TeamFacts team = OnGpus(8, multiprocessors);
    team.max_blocks = max_blocks;
    team.block_limit = limit;
    team.most_ranks_on_a_gpu = sharing;
    return PlanPeerRoute(team).blocks;
  };
  EXPECT_EQ(blocks(132, kUnset, kUnset), 32);
  EXPECT_EQ(blocks(40, kUnset, kUnset), 10);
  EXPECT_EQ(blocks(2, kUnset, kUnset), 1);
  EXPECT_EQ(blocks(132, 64, kUnset), 64);
  EXPECT_EQ(blocks(132, 64, 4), 4);
  EXPECT_EQ(blocks(40, kUnset, 32), 10);
  EXPECT_EQ(blocks(132, 64, kUnset, 8), 16);
}

TEST(Signatures, DifferInEveryPartOfACall) {
  const Call usual = CallOf(Collective::kAllReduce, 4, 64);
  const auto shows = [&](const Signature& other, const char* word) {
    const std::string message = Disagreement(0, Sign(usual), 1, other).message;
    return other.words[1] != Sign(usual).words[1] && other.words[1] >> kSignatureBits == 0 &&
           message.find(word) != std::string::npos;
  };
  Call other = usual;
  other.max_blocks = 1;
  EXPECT_TRUE(shows(Sign(other), "maxCTAs 1"));
  other = usual;
  for (other.skipped = 1; other.skipped < 1000; ++other.skipped)
    EXPECT_TRUE(shows(Sign(other), "refused or empty"));
  other = usual;
  other.addends = 1024;
  EXPECT_TRUE(shows(Sign(other), "1024 addends a rank"));
  other.norm.columns = 256;
  EXPECT_TRUE(shows(Sign(other), "256 columns"));
  Call unfused = other;
  unfused.norm.columns = 250;
  EXPECT_NE(Sign(unfused).words[1], Sign(other).words[1]);
  EXPECT_TRUE(shows(Sign(CallOf(Collective::kReduce, 4, 64)), "bf16 reduce with"));
  EXPECT_TRUE(shows(Sign(usual, (1 << kPlaceBits) - 1, true), "00ffffff"));
}

}  // namespace
}  // namespace truesum::test
