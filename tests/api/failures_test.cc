// Calls that cannot finish end with an error that says why, never with a hang or a wrong sum.

#include <algorithm>
#include <atomic>
#include <sstream>
#include <thread>

#include "tests/api/fixture.h"

namespace truesum::test {
namespace {

std::string LastRank(const Rank& rank) { return "rank " + std::to_string(rank.size - 1); }

// The job had no result, and the error outlasts it.
void ExpectGaveUp(Member& member, const Job& job, truesum_status status) {
  EXPECT_EQ(job.Result(), Elements(job.call().count, kNanBits)) << job.call();
  EXPECT_EQ(truesum_team_status(member.team()), status);
  const Stopwatch watch;
  EXPECT_EQ(member.Run(job), status);
  EXPECT_LT(watch.Seconds(), 1);
}

using Waiting = PeersTest;

TEST_P(Waiting, AbortEndsItWithinASecond) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route());
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 20001, TRUESUM_SUM, false, 1});
    rank.Barrier();
    if (!rank.IsLast()) {
      const Stopwatch watch;
      std::thread aborter([&] {
        SleepMs(50);
        EXPECT_TRUE(Succeeded(truesum_team_abort(member.team())));
      });
      const truesum_status status = member.Run(job);
      aborter.join();
      EXPECT_LT(watch.Seconds(), 1.05);
      // A rank may notice its peer's abort before its own.
      EXPECT_TRUE(status == TRUESUM_ABORTED || (rank.size > 2 && status == TRUESUM_PEER_LOST))
          << Succeeded(status).message();
      ExpectGaveUp(member, job, status);
    }
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(Waiting, "one_shot", "two_shot", "pipeline", "direct", "atomic_native",
                    "atomic_direct", "host_one_shot", "host_two_shot", "host_pipeline");

using SlowRank = PeersTest;

TEST_P(SlowRank, IsNamedInOneWarningAndIsNoError) {
  std::atomic<int> waiters = 0;
  testing::internal::CaptureStderr();
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), {"TRUESUM_WARN_AFTER=200ms"});
    const Job job = member.Prepare({TRUESUM_REDUCE_SCATTER, 100});
    rank.Barrier();
    if (rank.IsLast()) {
      SleepMs(900);
    } else {
      ++waiters;
    }
    EXPECT_TRUE(member.Check(job));
  });
  const std::string log = testing::internal::GetCapturedStderr();
  const std::string slow = "rank " + std::to_string(RankCount() - 1);
  std::istringstream lines(log);
  int warnings = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("WARN") != std::string::npos && line.find(slow) != std::string::npos) ++warnings;
  }
  EXPECT_EQ(warnings, waiters) << log;
}

TEST_P(SlowRank, IsAnErrorAfterTheTimeout) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), {"TRUESUM_TIMEOUT=300ms"});
    const Job job = member.Prepare({TRUESUM_REDUCE_SCATTER, 101});
    rank.Barrier();
    bool timed_out = false;
    if (!rank.IsLast()) {
      const Stopwatch watch;
      const truesum_status status = member.Run(job);
      // A rank may first notice that a peer timed out.
      timed_out = status != TRUESUM_PEER_LOST;
      if (timed_out) {
        EXPECT_TRUE(FailedWith(status, TRUESUM_TIMED_OUT, {LastRank(rank), "TRUESUM_TIMEOUT"}));
        EXPECT_GE(watch.Seconds(), 0.3);
      }
      EXPECT_LT(watch.Seconds(), 2);
      ExpectGaveUp(member, job, status);
    }
    const std::vector<char> all = rank.Gather<char>(timed_out ? 1 : 0);
    EXPECT_GT(std::count(all.begin(), all.end(), 1), 0);
  });
}

// Its peers' addends are there when it comes, but their results are NaN.
TEST_P(SlowRank, LearnsThatItsPeersHaveTimedOut) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), {"TRUESUM_TIMEOUT=200ms"});
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 8});
    rank.Barrier();
    if (!rank.IsLast()) {
      EXPECT_NE(member.Run(job), TRUESUM_SUCCESS);
    }
    rank.Barrier();
    if (rank.IsLast()) {
      EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_PEER_LOST, {"gave up", "timed out"}));
    }
    rank.Barrier();
  });
}

TEST_P(SlowRank, LearnsThatItsPeersWereAborted) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route());
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 8});
    rank.Barrier();
    if (!rank.IsLast()) {
      std::thread aborter([&] {
        SleepMs(100);
        EXPECT_TRUE(Succeeded(truesum_team_abort(member.team())));
      });
      EXPECT_NE(member.Run(job), TRUESUM_SUCCESS);
      aborter.join();
    }
    rank.Barrier();
    if (rank.IsLast()) {
      EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_PEER_LOST, {"aborted"}));
    }
    rank.Barrier();
  });
}

TEST_P(SlowRank, ThatGaveUpIsNamed) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route());
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 100});
    if (rank.IsLast()) {
      EXPECT_TRUE(Succeeded(truesum_team_abort(member.team())));
      EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_ABORTED, {"abort"}));
    } else {
      const Stopwatch watch;
      EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_PEER_LOST, {LastRank(rank)}));
      EXPECT_LT(watch.Seconds(), 5);
      ExpectGaveUp(member, job, TRUESUM_PEER_LOST);
    }
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(SlowRank, "default");

class Mismatch : public PeersTest {
 protected:
  // The last rank makes `other` where the rest make `usual`.
  void Expect(const Call& usual, const Call& other, std::initializer_list<std::string> words) {
    OnRanks([&](const Rank& rank) {
      Member member(rank, route(), {"TRUESUM_TIMEOUT=10"});
      ASSERT_TRUE(member.Check(usual));
      const Job job = member.Prepare(rank.IsLast() ? other : usual);
      const Stopwatch watch;
      EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_MISMATCH, words));
      EXPECT_LT(watch.Seconds(), 5);
      EXPECT_EQ(member.Run(job), TRUESUM_MISMATCH);
      rank.Barrier();
    });
  }
};

TEST_P(Mismatch, OfCountsShowsBoth) {
  Expect({TRUESUM_ALL_REDUCE, 1234}, {TRUESUM_ALL_REDUCE, 1235}, {"1234", "1235"});
}

TEST_P(Mismatch, OfOpsShowsBoth) {
  Expect({TRUESUM_REDUCE_SCATTER, 64}, {TRUESUM_REDUCE_SCATTER, 64, TRUESUM_AVG}, {"sum", "avg"});
}

INSTANTIATE_ON_HOST(Mismatch, );
INSTANTIATE_ON_GPU(Mismatch, "one_shot", "pipeline", "atomic_native", "host_two_shot");

using MismatchOfAlgorithms = Mismatch;

TEST_P(MismatchOfAlgorithms, ShowsBothCounts) {
  Expect({TRUESUM_ALL_REDUCE, 12}, {TRUESUM_ALL_REDUCE, 1900001}, {"12", "1900001"});
}

TEST_P(MismatchOfAlgorithms, ShowsBothCollectives) {
  Expect({TRUESUM_ALL_REDUCE, 64}, {TRUESUM_REDUCE_SCATTER, 64}, {"all", "scatter"});
}

INSTANTIATE_ON_BOTH(MismatchOfAlgorithms, "default");

using MismatchOfSteps = PeersTest;

// Its next call looks just like the one that the other ranks are in.
TEST_P(MismatchOfSteps, FollowsACallThatOneRankSkipped) {
  for (const size_t count : {0, 64}) {
    OnRanks([&](const Rank& rank) {
      Member member(rank, route(), {"TRUESUM_TIMEOUT=10"});
      const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 64});
      if (rank.IsLast()) {
        EXPECT_EQ(truesum_all_reduce(member.team(), nullptr, nullptr, count, TRUESUM_SUM,
                                     member.stream()),
                  count == 0 ? TRUESUM_SUCCESS : TRUESUM_INVALID_ARGUMENT);
      }
      EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_MISMATCH, {"refused or empty"}));
      rank.Barrier();
    });
  }
}

INSTANTIATE_ON_BOTH(MismatchOfSteps, "default");

using MismatchOfPlaces = Mismatch;

TEST_P(MismatchOfPlaces, InTeamBuffersIsAnError) {
  Expect({TRUESUM_ALL_REDUCE, 999}, {TRUESUM_ALL_REDUCE, 999, TRUESUM_SUM, false, 1}, {"buffer"});
}

INSTANTIATE_ON_BOTH(MismatchOfPlaces, "direct");

}  // namespace
}  // namespace truesum::test
