// The network route's private communicator: when there is one, and that it ends with the program's.

#include <filesystem>

#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

using Settings = std::vector<std::string>;

constexpr Spec kLarge = {kReduceScatter, 200001, ncclAvg, Pattern::kTies, false, 1};

Settings OnThreeNodes(Settings more = {}) {
  more.insert(more.begin(),
              {"0:NCCL_HOSTID=a", "1:NCCL_HOSTID=b", "2:NCCL_HOSTID=c", "NCCL_IB_DISABLE=1"});
  return more;
}

// Checks a large call, and that the second lane took half of its bytes, or else none.
void ExpectLanes(int lanes, const Member& member) {
  const Call call(member, kLarge);
  const Tally tally;
  CHECK_NCCL(call.Run());
  EXPECT_TRUE(call.Right());
  EXPECT_EQ(tally["bytes.sent"], 2 * kLarge.count * (member.size - 1));
  EXPECT_NEAR(tally["bytes.sent_on_second_lane"], lanes == 2 ? tally["bytes.sent"] / 2 : 0,
              lanes == 2 ? 2048 : 0);
}

void ExpectLanes(int lanes, const Settings& settings) {
  SCOPED_TRACE(settings.back());
  RunMembers(3, settings, [&](const Process&, Member& member) { ExpectLanes(lanes, member); });
}

TEST(SecondLane, OpensBetweenLoneRanksOverSocketsOrOnRequest) {
  ExpectLanes(2, OnThreeNodes());
  ExpectLanes(2, OnThreeNodes({"2:NCCL_HOSTID=b", "TRUESUM_NETWORK_LANES= 2"}));
}

TEST(SecondLane, StaysShutIfAnyRankObjects) {
  ExpectLanes(1, OnThreeNodes({"1:TRUESUM_NETWORK_LANES=1"}));
  ExpectLanes(1, OnThreeNodes({"2:NCCL_HOSTID=b"}));
  ExpectLanes(1, OnThreeNodes({"NCCL_COMM_SPLIT_SHARE_RESOURCES=1"}));
  ExpectLanes(1, OnThreeNodes({"NCCL_SOCKET_NTHREADS=1", "NCCL_NSOCKS_PERTHREAD=1"}));
  if (OnDouble()) ExpectLanes(1, OnThreeNodes({"2:NCCL_NET=IB"}));
}

TEST(SecondLane, StaysShutIfChildrenWouldShareTheCommunicatorsThread) {
  RunRanks(3, OnThreeNodes(), [](const Process& process) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.splitShare = 1;
    ExpectLanes(1, Member(NewId(process), process.rank, 3, &config));
  });
}

TEST(SecondLane, LeavesAnIdForGrowingValid) {
  if (IF_PRESENT(ncclCommGrow) == nullptr) GTEST_SKIP() << "needs NCCL 2.29";
  RunRanks(3, OnThreeNodes(), [](const Process& process) {
    const bool is_new = process.rank == 2;
    ncclUniqueId id = NewId(process);
    std::optional<Member> pair;
    if (!is_new) pair.emplace(id, process.rank, 2);
    if (process.rank == 0) CHECK_NCCL(IF_PRESENT(ncclCommGetUniqueId)(pair->comm, &id));
    process.Broadcast(&id, sizeof id);
    if (!is_new) ExpectLanes(1, *pair);
    ncclComm_t grown = nullptr;
    CHECK_NCCL(IF_PRESENT(ncclCommGrow)(is_new ? nullptr : pair->comm, 3,
                                        process.rank == 1 ? nullptr : &id, is_new ? 2 : -1, &grown,
                                        nullptr));
    ExpectLanes(2, Member(grown));
  });
}

TEST(SecondLane, DeliversACallThatIsPendingAtTheEnd) {
  RunRanks(3, OnThreeNodes(), [](const Process& process) {
    for (const int blocking : {0, 1}) {
      for (const bool finalize : {false, true}) {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = blocking;
        Member member(NewId(process), process.rank, 3, &config);
        ExpectLanes(2, member);
        const Call pending(member, kLarge, 2);
        if (process.rank == 2) member.stream.Delay(50);
        CHECK_NCCL(Settle(member.comm, pending.Issue()));
        if (finalize) CHECK_NCCL(Settle(member.comm, ncclCommFinalize(member.comm)));
        CHECK_NCCL(ncclCommDestroy(std::exchange(member.comm, nullptr)));
        EXPECT_TRUE(pending.Right());
      }
    }
  });
}

TEST(SecondLane, CanBeAbortedAfterAShrinkThatFailed) {
  RunMembers(3, OnThreeNodes(), [](const Process& process, Member& member) {
    ExpectLanes(2, member);
    process.Barrier();
    int itself = process.rank;
    ncclComm_t rest = nullptr;
    EXPECT_EQ(ncclCommShrink(member.comm, &itself, 1, &rest, nullptr, NCCL_SHRINK_ABORT),
              ncclInvalidArgument);
    EXPECT_EQ(member.Abort(), ncclSuccess);
    EXPECT_EQ(Counter("bytes.scratch"), 0U);
  });
}

TEST(SecondLane, EndsWithItsCommunicator) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunRanks(3, OnThreeNodes(), [](const Process& process) {
    const auto descriptors = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    const auto unused = descriptors();
    for (int ending = 0; ending < 4; ++ending) {
      Member member(NewId(process), process.rank, 3);
      ExpectLanes(2, member);
      process.Barrier();
      ncclComm_t comm = std::exchange(member.comm, nullptr);
      if (ending == 2) CHECK_NCCL(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
      if (ending == 3) CHECK_NCCL(ncclGroupStart());
      CHECK_NCCL(ending % 2 == 0 ? ncclCommDestroy(comm) : ncclCommAbort(comm));
      if (ending == 3) CHECK_NCCL(ncclGroupEnd());
      EXPECT_EQ(descriptors(), unused) << ending;
    }
    EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclCommDestroy"), 3U);
    EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclCommAbort"), 5U);
  });
}

TEST(SecondLane, ThatCannotOpenNamesTheRemedy) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunMembers(3, OnThreeNodes(), [](const Process& process, Member& member) {
    IF_PRESENT(FakeNcclFail)("ncclCommSplit", 0, ncclSystemError);
    EXPECT_EQ(Call(member).Run(), ncclSystemError);
    EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("TRUESUM_NETWORK_LANES=1"));
    process.Barrier();
    EXPECT_EQ(member.Abort(), ncclSuccess);
    EXPECT_EQ(Counter("bytes.scratch"), 0U);
  });
}

// Only the second lane notices here, as it is the first to launch.
TEST(SecondLane, ReportsALostRank) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunMembers(2, {"NCCL_P2P_DISABLE=1", "TRUESUM_NETWORK_LANES=2"},
             [](const Process& process, Member& member) {
               ExpectLanes(2, member);
               process.Barrier();
               if (process.rank == 1) Process::Vanish();
               const Call call(member, kLarge);
               EXPECT_EQ(call.Run(), ncclRemoteError);
               EXPECT_TRUE(call.AllNan());
               EXPECT_EQ(member.AsyncError(), ncclRemoteError);
               EXPECT_EQ(member.Abort(), ncclSuccess);
             });
}

}  // namespace
}  // namespace truesum::test
