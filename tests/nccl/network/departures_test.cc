// Ranks on other nodes that die, fail or only pause, where no timeout is set.

#include <csignal>
#include <thread>

#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

using std::chrono::steady_clock;

// The double then reports no lost peer, as NCCL may not over InfiniBand.
std::vector<std::string> WithoutTimeout(const std::string& nodes) {
  return OnNodes(nodes, {"TRUESUM_TIMEOUT=", "FAKE_NCCL_SILENT=1"});
}

void ExpectTheDeadNamed(bool before_first_sum) {
  RunMembers(4, WithoutTimeout("aabc"), [&](const Process& process, Member& member) {
    if (!before_first_sum) ExpectTakenAndRight(member);
    const Call call(member);
    process.Barrier();
    if (process.rank == 2) Process::Vanish();
    const auto start = steady_clock::now();
    EXPECT_THAT(call.Run(), testing::AnyOf(ncclRemoteError, ncclSystemError));
    EXPECT_LT(SecondsSince(start), 30);
    EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("rank 2 died"));
    member.Abort();
  });
}

TEST(Departures, OfADeadRankAreNamedOnAllNodes) { ExpectTheDeadNamed(false); }

TEST(Departures, BeforeTheFirstSumAreNamedToo) { ExpectTheDeadNamed(true); }

// The pause is longer than the time for which ranks wait after a departure.
TEST(Departures, AreNotSuspectedOfAStoppedRank) {
  RunMembers(2, WithoutTimeout("ab"), [](const Process& process, Member& member) {
    ExpectTakenAndRight(member);
    const Call call(member);
    pid_t paused = getpid();
    process.Broadcast(&paused, sizeof paused);
    std::thread waker;
    if (process.rank == 0) raise(SIGSTOP);
    if (process.rank == 1)
      waker = std::thread([&] { SleepMilliseconds(11000), kill(paused, SIGCONT); });
    EXPECT_EQ(call.Run(), ncclSuccess);
    if (waker.joinable()) waker.join();
    EXPECT_TRUE(call.Right());
  });
}

TEST(Departures, OfARankThatDidItsPartAreNoError) {
  RunMembers(3, WithoutTimeout("abc"), [](const Process& process, Member& member) {
    ExpectTakenAndRight(member);
    if (process.rank == 0) return;
    SleepMilliseconds(500);
    EXPECT_EQ(member.AsyncError(), ncclSuccess);
  });
}

TEST(Departures, GiveTheirReasonUnlessNcclEncrypts) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  for (const bool encrypts : {false, true}) {
    RunRanks(2, WithoutTimeout("ab"), [&](const Process& process) {
      fake_nccl::EncryptionConfig config;
      config.mode = encrypts ? 1 : 0;
      CHECK_NCCL(IF_PRESENT(ncclSetEncryption)(&config));
      Member member(NewId(process), process.rank, 2);
      ExpectTakenAndRight(member);
      process.Barrier();
      if (process.rank == 0) return static_cast<void>(member.Abort());
      EXPECT_EQ(Call(member).Run(), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(member.comm),
                  testing::EndsWith(encrypts ? "rank 0 gave up" : "gave up: rank 0 was aborted"));
      member.Abort();
    });
  }
}

}  // namespace
}  // namespace truesum::test
