// The choice between the routes inside a node, and what is particular to that through host memory.

#include <gmock/gmock.h>

#include "tests/api/fixture.h"

namespace truesum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

using Routes = PeersTest;

// The text is the process's, so ranks that are threads must all have read it before any goes on.
void ExpectRoute(const Rank& rank, const testing::Matcher<std::string>& text) {
  rank.Barrier();
  EXPECT_THAT(truesum_last_route(), text);
  rank.Barrier();
}

TEST_P(Routes, FollowTheSetting) {
  OnRanks([](const Rank& rank) {
    EXPECT_TRUE(Member(rank, {}, {"TRUESUM_ROUTE= Host "}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
    ExpectRoute(rank, AllOf(HasSubstr("route host_exact"), HasSubstr("TRUESUM_ROUTE is host")));
    EXPECT_TRUE(Member(rank, {}, {"TRUESUM_ROUTE=network"}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
    ExpectRoute(rank, HasSubstr("links between pairs of ranks"));
  });
}

TEST_P(Routes, ThatAreTimedGiveAllRanksTheSameThresholds) {
  OnRanks([](const Rank& rank) {
    Member member(rank, {}, {"TRUESUM_ROUTE=timed"});
    ExpectRoute(rank,
                AllOf(HasSubstr("ms of trials"), HasSubstr("peer_exact"), HasSubstr("host_exact")));
    for (const truesum_collective collective : kCollectives) {
      size_t digest = 0;
      for (const size_t count : member.Thresholds(collective, 1 << 24))
        digest = 31 * digest + count;
      EXPECT_EQ(rank.Gather(digest), std::vector(rank.size, digest));
    }
    for (int step = 0; step < 20; ++step) ASSERT_TRUE(member.Check(MixedCall(rank, step)));
  });
}

// A slot in host memory is emptied two rounds later, by a call of another size and algorithm. The
// counters wrap on the way, atomic mode stays exact, and team buffers are ordinary memory.
TEST_P(Routes, ThroughHostMemoryAreRightInAnyOrderOfCalls) {
  OnRanks([](const Rank& rank) {
    Member member(rank, {"host", LowThresholds()}, {"TRUESUM_ROUTE=host", "TRUESUM_MODE=atomic"});
    for (int step = 0; step < 160; ++step) {
      const Job job = member.Prepare(MixedCall(rank, step));
      if (step % 16 == rank.index) SleepMs(2);
      ASSERT_TRUE(member.Check(job)) << "step " << step;
    }
  });
}

INSTANTIATE_ON_BOTH(Routes, "default");

}  // namespace
}  // namespace truesum::test
