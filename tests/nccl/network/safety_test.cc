// What can go wrong between nodes: the program's own messages, its registered buffers, and ranks
// that are late or disagree.

#include <thread>

#include "tests/nccl/faults.h"
#include "tests/nccl/graph.h"
#include "tests/nccl/scenario.h"
#include "tests/nccl/typed.h"

namespace truesum::test {
namespace {

using std::chrono::steady_clock;
using testing::AnyOf;
using testing::ElementsAre;

// Rank 0 sends and then sums, while rank 1 sums and then receives. The double's send waits until it
// is received, and so needs a thread.
void ExpectToCross(const Member& member) {
  const GuardedBuffer message(member.device, 4);
  const auto transfer = [&] {
    CHECK_NCCL(member.rank == 0
                   ? pncclSend(message.data(), 8, ncclUint8, 1, member.comm, member.stream.get())
                   : pncclRecv(message.data(), 8, ncclUint8, 0, member.comm, member.stream.get()));
    member.stream.Synchronize();
  };
  const Call call(member, {kAllReduce, 4});
  CHECK_NCCL(call.Run());
  transfer();
  const Elements sent = {1, 2, 3, 4};
  message.Write(member.rank == 0 ? sent : Elements(4));
  std::thread sender(member.rank == 0 ? std::function<void()>(transfer) : [] {});
  if (OnDouble()) SleepMilliseconds(50);
  if (!OnDouble()) sender.join();
  CHECK_NCCL(call.Run());
  if (member.rank == 1) transfer();
  if (OnDouble()) sender.join();
  EXPECT_TRUE(call.Right());
  EXPECT_EQ(message.Read(), sent);
}

TEST(BetweenNodes, ASendThatCrossesASumKeepsItsData) {
  RunMembers(2, OnNodes("ab", {"NCCL_COMM_SPLIT_SHARE_RESOURCES=1", "TRUESUM_TIMEOUT=10"}),
             [](const Process&, Member& member) {
               ExpectToCross(member);
               ncclComm_t child = nullptr;
               CHECK_NCCL(ncclCommSplit(member.comm, 0, 0, &child, nullptr));
               ExpectToCross(Member(child));
             });
}

// Only rank 3 has the variable. It leads no communicator, so nothing uses the address.
TEST(BetweenNodes, AFixedIdGetsASplitThatSharesNothing) {
  const auto run = [](const char* setting, void (*expect)(const Member&)) {
    return RunMembers(
        4, OnNodes("aabb", {setting, "TRUESUM_TIMEOUT=20", "3:NCCL_COMM_ID=127.0.0.1:1"}),
        [&](const Process&, Member& member) { expect(member); });
  };
  run("NCCL_COMM_SPLIT_SHARE_RESOURCES=0",
      [](const Member& member) { ExpectTakenAndRight(member); });
  const auto logs = run("NCCL_COMM_SPLIT_SHARE_RESOURCES=1", [](const Member& member) {
    const Call call(member, {kAllReduce, 64, ncclSum, Pattern::kSmallIntegers});
    CHECK_NCCL(call.Run());
    EXPECT_TRUE(call.Right());
  });
  if (!IsSkipped()) {
    EXPECT_THAT(LinesWith(logs[0], "WARN"), testing::Contains(HasSubstr("NCCL_COMM_ID")));
  }
}

TEST(BetweenNodes, RegisteredAndCapturedBuffersWork) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(4, OnNodes("aabb"), [](const Process&, Member& member) {
    constexpr size_t kCount = 262144;
    const size_t bytes = 2 << 20;
    const std::shared_ptr<void> memory[] = {NcclMemory(bytes), NcclMemory(bytes)};
    void* handles[2] = {};
    for (int i = 0; i < 2; ++i)
      CHECK_NCCL(IF_PRESENT(ncclCommRegister)(member.comm, memory[i].get(), bytes, &handles[i]));
    for (const Collective collective : {kAllReduce, kReduceScatter}) {
      const size_t count = collective == kAllReduce ? kCount : kCount / 4;
      Call call(member, {collective, count}, GuardedBuffer(memory[0], member.device, kCount),
                GuardedBuffer(memory[1], member.device, count));
      CHECK_NCCL(call.Run());
      EXPECT_TRUE(call.Right());
      const Graph graph(member.stream, [&] { CHECK_NCCL(call.Issue()); });
      for (int seed = 2; seed < 4; ++seed) {
        call.Fill(seed);
        graph.Launch(member.stream);
        EXPECT_TRUE(call.Right());
      }
    }
    for (void* handle : handles) CHECK_NCCL(IF_PRESENT(ncclCommDeregister)(member.comm, handle));
  });
}

TEST(BetweenNodes, ARankThatNeverCallsIsNamedByTheTimeout) {
  for (const std::string nodes : {"abc", "aabb"}) {
    const int last = static_cast<int>(nodes.size()) - 1;
    RunMembers(last + 1, OnNodes(nodes, {"TRUESUM_TIMEOUT=1s"}),
               [&](const Process& process, Member& member) {
                 ExpectTakenAndRight(member);
                 const Call call(member);
                 process.Barrier();
                 if (process.rank != last) {
                   const auto start = steady_clock::now();
                   EXPECT_EQ(call.Run(), ncclRemoteError);
                   EXPECT_THAT(SecondsSince(start), AllOf(testing::Gt(0.9), testing::Lt(4)));
                   EXPECT_TRUE(call.AllNan());
                   // Another rank's timeout may come first, and break its connections.
                   EXPECT_THAT(ncclGetLastError(member.comm),
                               AnyOf(HasSubstr(" " + std::to_string(last)),
                                     HasSubstr("through NCCL"), HasSubstr("gave up")));
                 }
                 process.Barrier();
                 member.Abort();
               });
  }
}

// In one hardware queue, the sums tell NCCL's proxy of their transfers only when they start.
TEST(BetweenNodes, ManySumsBehindOneThatTimesOutAllEnd) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(4, OnNodes("abcd", {"TRUESUM_TIMEOUT=2s", "CUDA_DEVICE_MAX_CONNECTIONS=1"}),
             [](const Process& process, Member& member) {
               const Call call(member, {kAllReduce, 1 << 20});
               CHECK_NCCL(call.Run());
               for (int i = 0; process.rank == 0 && i < 500 && call.Issue() == ncclSuccess;) ++i;
               if (process.rank == 0) {
                 EXPECT_TRUE(call.AllNan());
                 EXPECT_EQ(member.AsyncError(), ncclRemoteError);
               }
               process.Barrier();
               member.Abort();
             });
}

TEST(BetweenNodes, ARankThatNeverMakesAFirstCollectiveIsNamedByTheTimeout) {
  RunMembers(2, OnNodes("ab", {"TRUESUM_TIMEOUT=1s"}), [](const Process& process, Member& member) {
    if (process.rank == 0) {
      EXPECT_EQ(Call(member).Issue(), ncclRemoteError);
      EXPECT_EQ(member.AsyncError(), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(member.comm),
                  AllOf(HasSubstr("set-up timed out"), HasSubstr("rank 1")));
    }
    process.Barrier();
    member.Abort();
  });
}

// The root sends its rows in one group, and is held up before the next, in which sums come to it.
TEST(BetweenNodes, TheTimeoutCoversSumsOnTheirWayToARoot) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunMembers(2, OnNodes("ab", {"TRUESUM_EXCHANGE_BYTES=0", "1:TRUESUM_TIMEOUT=500ms"}),
             [](const Process& process, Member& member) {
               ExpectTakenAndRight(member);
               TypedCall call = Prepare(member, {kBf16, kToRoot, kPlainSum, 1000, 0});
               if (process.rank == 0) IF_PRESENT(FakeNcclDelay)("ncclRecv", 1, 2500);
               const ncclResult_t result = Issue(member, call);
               if (process.rank == 1) {
                 EXPECT_EQ(result, ncclRemoteError);
                 EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("TRUESUM_TIMEOUT"));
               }
               process.Barrier();
               member.Abort();
             });
}

// NCCL ends a receive whose sender was aborted, and may leave what an earlier call has sent.
TEST(BetweenNodes, ARowOfAnEarlierCallIsNeverSummed) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunMembers(2, OnNodes("ab", {"TRUESUM_TIMEOUT=10"}), [](const Process& process, Member& member) {
    Call call(member, {kReduceScatter, 64});
    CHECK_NCCL(call.Run());
    call.Fill(2);
    IF_PRESENT(FakeNcclFail)(process.rank == 0 ? "ncclRecv" : "ncclSend", 0, ncclSuccess);
    const ncclResult_t result = call.Run();
    if (process.rank == 0) {
      EXPECT_EQ(result, ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("rank 1 gave up"));
      EXPECT_TRUE(call.AllNan());
    }
    process.Barrier();
    member.Abort();
  });
}

TEST(BetweenNodes, ARankWithLittleMemoryKeepsTwoLevels) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  const auto logs = RunMembers(4, OnNodes("aabb", {"TRUESUM_MODE=fp32"}),
                               [](const Process& process, Member& member) {
                                 const Call call(member, {kAllReduce, 400000});
                                 if (process.rank == 2) Inject(Fault::kLittleScratch);
                                 CHECK_NCCL(call.Run());
                                 Inject(Fault::kNone);
                                 EXPECT_TRUE(call.Right());
                                 EXPECT_EQ(Counter("calls.node_sums"), 1U);
                                 EXPECT_LT(Counter("bytes.scratch"), 4U << 20);
                               });
  for (const std::string& log : logs) EXPECT_THAT(LinesWith(log, "WARN"), testing::IsEmpty());
}

TEST(BetweenNodes, ASlowRankGetsOneWarningThatNamesItOrItsNode) {
  const auto logs = RunMembers(4, OnNodes("abcc", {"TRUESUM_WARN_AFTER=400ms"}),
                               [](const Process& process, Member& member) {
                                 ExpectTakenAndRight(member);
                                 const Call call(member);
                                 process.Barrier();
                                 if (process.rank == 3) SleepMilliseconds(1600);
                                 CHECK_NCCL(call.Run());
                                 EXPECT_TRUE(call.Right());
                               });
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "WARN"),
              testing::Contains(HasSubstr("one of ranks 2, 3")).Times(1));
  EXPECT_THAT(LinesWith(logs[2], "WARN"), testing::Contains(HasSubstr("for rank 3")).Times(1));
}

// Rank 1 makes the odd call. No rank may be left with what looks like a sum.
std::vector<std::string> Disagree(const std::string& nodes, const Spec& usual, const Spec& odd) {
  return RunMembers(static_cast<int>(nodes.size()), OnNodes(nodes, {"TRUESUM_TIMEOUT=10"}),
                    [&](const Process& process, Member& member) {
                      ExpectTakenAndRight(member);
                      const Call call(member, process.rank == 1 ? odd : usual);
                      const auto start = steady_clock::now();
                      EXPECT_THAT(call.Run(), AnyOf(ncclInvalidUsage, ncclRemoteError));
                      EXPECT_LT(SecondsSince(start), 5);
                      EXPECT_TRUE(call.AllNan());
                      process.Barrier();
                      member.Abort();
                    });
}

TEST(BetweenNodes, RanksThatDisagreeAreToldWithoutAnyExchangeOnTheHost) {
  for (const std::string nodes : {"ab", "aabb"}) {
    const auto logs = Disagree(nodes, {kAllReduce, 64, ncclSum}, {kAllReduce, 64, ncclAvg});
    if (IsSkipped()) return;
    EXPECT_THAT(logs[0] + logs[1], AllOf(HasSubstr("disagree"), HasSubstr("avg")));
    Disagree(nodes, {kReduceScatter, 1 << 18}, {kReduceScatter, 1 << 20});
  }
}

// A long group's sums share messages, so the other rank finds data where it expects a header.
TEST(BetweenNodes, RanksThatGroupUnlikeGetAMessageWithoutGarbage) {
  const auto logs =
      RunMembers(2, OnNodes("ab", {"TRUESUM_TIMEOUT=5"}), [](const Process& process, Member& own) {
        const Call call(own, {kAllReduce, 1001, ncclSum, Pattern::kRandomBits});
        CHECK_NCCL(call.Run());
        ncclResult_t result = ncclSuccess;
        for (int group = 0; group <= process.rank && result == ncclSuccess; ++group) {
          CHECK_NCCL(ncclGroupStart());
          for (int i = 0; i < 100 / (process.rank + 1); ++i) call.Issue();
          result = ncclGroupEnd();
        }
        own.stream.Synchronize();
        EXPECT_NE(own.AsyncError(), ncclSuccess);
        process.Barrier();
        own.Abort();
      });
  for (const std::string& log : logs) {
    EXPECT_THAT(log, Not(testing::ContainsRegex("rank (-|[2-9]|[0-9][0-9])|cannot be read")));
  }
}

TEST(BetweenNodes, RanksOfANodeThatCannotShareMemorySendToAll) {
  const auto logs = RunMembers(3, OnNodes("aab", {"0:NCCL_P2P_DISABLE=1", "1:NCCL_SHM_DISABLE=1"}),
                               [](const Process&, Member& member) { ExpectTakenAndRight(member); });
  for (const std::string& log : logs)
    EXPECT_THAT(LinesWith(log, "WARN"), ElementsAre(HasSubstr("a node cannot share memory")));
}

}  // namespace
}  // namespace truesum::test
