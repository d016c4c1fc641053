// When set-up happens, what it holds, and what the ranks agree on if one of them cannot take part.

#include <deque>

#include "tests/nccl/faults.h"
#include "tests/nccl/parity/parity.h"
#include "tests/support/ballast.h"

namespace truesum::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// The sums are of small integers, which NCCL gets right too.
void ExpectForwardedAndRight(const Member& member) {
  const Tally tally;
  std::deque<Call> calls;
  for (Spec spec : MixedSpecs()) {
    spec.op = ncclSum;
    spec.pattern = Pattern::kSmallIntegers;
    calls.emplace_back(member, spec);
  }
  CHECK_NCCL(ncclGroupStart());
  for (size_t i = 1; i < calls.size(); ++i) CHECK_NCCL(calls[i].Issue());
  CHECK_NCCL(Settle(member.comm, ncclGroupEnd()));
  CHECK_NCCL(calls[0].Run());
  for (const Call& call : calls) EXPECT_TRUE(call.Right());
  EXPECT_EQ(tally["calls.taken"], 0);
  EXPECT_EQ(tally["calls.forwarded"], 4);
}

void ExpectOneWarningEach(const std::vector<std::string>& logs,
                          const testing::Matcher<std::string>& cause) {
  if (testing::Test::IsSkipped()) return;
  for (const std::string& log : logs)
    EXPECT_THAT(LinesWith(log, "WARN"), ElementsAre(AllOf(HasSubstr("goes to NCCL"), cause)));
}

void IntegerSum(const Member& member) { ExpectSumOfOnes<int32_t>(member, ncclInt32); }

// On the host a sum itself waits for its peers, so there it shows in the scratch instead.
void ExpectSetUpBeforeTheFirstSum(int ranks, const std::vector<std::string>& settings,
                                  void (*first)(const Member&)) {
  RunMembers(ranks, settings, [&](const Process& process, Member& member) {
    ncclComm_t handle = nullptr;
    CHECK_NCCL(ncclCommSplit(member.comm, 0, -process.rank, &handle, nullptr));
    const Member child(handle);
    ncclConfig_t config = NonBlocking();
    const Member non_blocking(NewId(process), process.rank, member.size, &config);
    for (const Member* own : {static_cast<const Member*>(&member), &child, &non_blocking}) {
      first(*own);
      const Tally tally;
      const Call call(*own, {kAllReduce, OnDouble() ? 100000U : 8000000U});
      if (process.rank != 0 && !OnDouble()) process.Barrier();
      CHECK_NCCL(Settle(own->comm, call.Issue()));
      if (process.rank == 0 && !OnDouble()) process.Barrier();
      EXPECT_TRUE(call.Right());
      EXPECT_EQ(tally["calls.taken"], 1);
      EXPECT_EQ(tally["bytes.scratch"], 0);
    }
  });
}

TEST(SetUp, IsOverAfterAFirstCollectiveOfAnyKind) {
  ExpectSetUpBeforeTheFirstSum(2, {}, IntegerSum);
  ExpectSetUpBeforeTheFirstSum(3, OnNodes("aab"), IntegerSum);
}

TEST(SetUp, IsOverAtCreationIfAskedToBeEarlyOrIfNcclConnectsThen) {
  const auto nothing = [](const Member&) {};
  ExpectSetUpBeforeTheFirstSum(2, {"TRUESUM_EARLY_SET_UP=1"}, nothing);
  ExpectSetUpBeforeTheFirstSum(3, OnNodes("aab", {"TRUESUM_EARLY_SET_UP=1"}), nothing);
  ExpectSetUpBeforeTheFirstSum(2, {"TRUESUM_EARLY_SET_UP=1", "TRUESUM_ROUTE=network"}, nothing);
  ExpectSetUpBeforeTheFirstSum(2, OnNodes("ab", {"NCCL_RUNTIME_CONNECT=0"}), nothing);
}

TEST(SetUp, DoesWithoutWarmingNcclUpIfThatHasNoAlgorithmForTheSum) {
  RunMembers(2, {"NCCL_ALGO=Tree"}, [](const Process&, Member& member) {
    if (OnDouble()) IF_PRESENT(FakeNcclFail)("ncclReduceScatter", 0, ncclInvalidUsage);
    ExpectRight(Call(member, {kReduceScatter}));
    IntegerSum(member);
  });
}

void ExpectLongGroupsToReturn(const std::vector<std::string>& settings,
                              const std::vector<size_t>& lengths) {
  RunMembers(2, settings, [&](const Process& process, Member& member) {
    CHECK_NCCL(Call(member).Run());
    for (const size_t sums : lengths) {
      const Data data{Pattern::kNormal, 2, sums};
      const GuardedBuffer buffer(member.device, 8 * sums);
      buffer.Write(data.Input(member.rank, buffer.size()));
      if (process.rank == 1 && !OnDouble()) process.Barrier();
      CHECK_NCCL(ncclGroupStart());
      for (uint16_t* at = buffer.data(); at != buffer.data() + buffer.size(); at += 8) {
        CHECK_NCCL(
            ncclAllReduce(at, at, 8, ncclBfloat16, ncclSum, member.comm, member.stream.get()));
      }
      CHECK_NCCL(ncclGroupEnd());
      if (process.rank == 0 && !OnDouble()) process.Barrier();
      member.stream.Synchronize();
      EXPECT_TRUE(SameBits(buffer.Read(), data.Expected(Reduction::kSum, buffer.size())));
    }
  });
}

TEST(SetUp, LeavesALongGroupFreeToReturnBeforeALatePeer) {
  ExpectLongGroupsToReturn({}, {1100, 5000});
  ExpectLongGroupsToReturn(OnNodes("ab"), {1100, 5000});
}

void ExpectFirstSendToPass(const std::vector<std::string>& settings) {
  RunRanks(2, settings, [](const Process& process) {
    if (process.rank == 1 && !OnDouble()) CHECK_CUDA(cudaDeviceSetLimit(cudaLimitStackSize, 2048));
    const Member member(NewId(process), process.rank, 2);
    const Call call(member);
    const GuardedBuffer message(member.device, 8);
    if (process.rank == 1)
      CHECK_NCCL(ncclRecv(message.data(), 8, ncclBfloat16, 0, member.comm, member.stream.get()));
    member.stream.Synchronize();
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(call.Issue());
    if (process.rank == 0)
      CHECK_NCCL(ncclSend(message.data(), 8, ncclBfloat16, 1, member.comm, member.stream.get()));
    CHECK_NCCL(ncclGroupEnd());
    EXPECT_TRUE(call.Right());
    EXPECT_EQ(Counter("calls.one_shot") + Counter("calls.two_shot") + Counter("calls.pipeline"),
              1U);
  });
}

TEST(SetUp, LetsTheVeryFirstSendPassTheSumOfItsGroup) {
  ExpectFirstSendToPass({"TRUESUM_TIMEOUT=5"});
  // As on separate GPUs, nothing has then enlarged rank 0's stacks before its first send.
  ExpectFirstSendToPass({"TRUESUM_TIMEOUT=5", "NCCL_MULTI_RANK_GPU_ENABLE=", "TEST_APART=1"});
}

TEST(SetUp, AddsScratchAtTheFirstSumHoweverFarApartTheRanksAre) {
  for (const char* mode : {"TRUESUM_MODE=exact", "TRUESUM_MODE=atomic"}) {
    RunRanks(3, {mode, "TRUESUM_ONE_SHOT_BYTES=0", "TRUESUM_TWO_SHOT_BYTES=0"},
             [](const Process& process) {
               for (int round = 0; round < (OnDouble() ? 20 : 2); ++round) {
                 const Member member(NewId(process), process.rank, 3);
                 const Tally tally;
                 const Call call(member, Integers(20001));
                 if (process.rank == round % 3) SleepMilliseconds(5);
                 CHECK_NCCL(call.Issue());
                 EXPECT_GT(tally["bytes.scratch"], 0);
                 for (int i = 0; i < 60; ++i) CHECK_NCCL(call.Issue());
                 ASSERT_TRUE(call.Right());
                 CHECK_NCCL(member.AsyncError());
               }
             });
  }
}

TEST(SetUp, DoesWithoutMoreScratchOnAFullGpu) {
  const auto logs = RunMembers(2, {}, [](const Process& process, Member& member) {
    const Call call(member, {kAllReduce, OnDouble() ? 100000U : 8000000U});
    // NCCL's own buffers need room, and truesum does not see this call.
    CHECK_NCCL(pncclAllReduce(call.send(), call.recv(), 256 << 8, ncclBfloat16, ncclSum,
                              member.comm, member.stream.get()));
    member.stream.Synchronize();
    process.Barrier();
    if (OnDouble() && process.rank == 1) Inject(Fault::kMappingFails);
    const auto ballast = process.rank == 1 && !OnDouble() ? FillGpu(33 << 20) : nullptr;
    process.Barrier();
    const Tally tally;
    for (int round = 0; round < 2; ++round, SleepMilliseconds(300)) {
      CHECK_NCCL(call.Run());
      EXPECT_TRUE(call.Right());
    }
    EXPECT_EQ(tally["calls.pipeline"], 2);
    EXPECT_EQ(tally["bytes.scratch"], 0);
    process.Barrier();
  });
  for (const std::string& log : logs) EXPECT_THAT(LinesWith(log, "WARN"), IsEmpty());
}

TEST(SetUp, LeavesSumsToNcclIfAFullGpuHasNoRoomForTheNetworkRoute) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  const auto logs =
      RunMembers(2, {"TRUESUM_ROUTE=network"}, [](const Process& process, Member& member) {
        const Call call(member, {kAllReduce, 1001, ncclSum, Pattern::kSmallIntegers});
        CHECK_NCCL(pncclAllReduce(call.send(), call.recv(), 1001, ncclBfloat16, ncclSum,
                                  member.comm, member.stream.get()));
        member.stream.Synchronize();
        process.Barrier();
        const auto ballast = process.rank == 1 ? FillGpu(33 << 20) : nullptr;
        process.Barrier();
        CHECK_NCCL(call.Run());
        EXPECT_TRUE(call.Right());
        process.Barrier();
      });
  ExpectOneWarningEach(logs, HasSubstr("leave 130 MiB free"));
}

void ExpectNetworkRouteAfter(const std::function<void()>& fault, const char* cause) {
  if (!CanInjectFaults()) GTEST_SKIP() << kNoFaults;
  const auto logs = RunRanks(3, {"NCCL_SHM_DISABLE=1"}, [&](const Process& process) {
    if (process.rank == 1) fault();
    const auto start = std::chrono::steady_clock::now();
    const Member member(NewId(process), process.rank, 3);
    const Tally tally;
    ExpectTakenAndRight(member);
    EXPECT_LT(SecondsSince(start), 25);
    EXPECT_EQ(tally.OnNetworkRoute(), tally["calls.taken"]);
  });
  if (testing::Test::IsSkipped()) return;
  for (const std::string& log : logs)
    EXPECT_THAT(LinesWith(log, "WARN"), ElementsAre(HasSubstr(cause)));
}

TEST(SetUp, MovesAllToTheNetworkRouteIfOneRankCannotMap) {
  ExpectNetworkRouteAfter([] { Inject(Fault::kMappingFails); }, "rank 1");
}

TEST(SetUp, MovesAllToTheNetworkRouteIfWritesNeverArrive) {
  ExpectNetworkRouteAfter([] { Inject(Fault::kMappingIsDead); }, "self-test");
}

TEST(SetUp, MovesAllToTheNetworkRouteIfADirectCallReadsStaleData) {
  if (!OnDouble() || getpagesize() != 4096) GTEST_SKIP() << "needs the double, and small pages";
  ExpectNetworkRouteAfter([] { Inject(Fault::kReadsAreStale); }, "the peers' own memory was wrong");
}

TEST(SetUp, MovesAllToTheNetworkRouteIfOneRankCannotPin) {
  if (!CanInjectFaults()) GTEST_SKIP() << kNoFaults;
  const auto logs = RunRanks(3, {"NCCL_P2P_DISABLE=1"}, [&](const Process& process) {
    if (process.rank == 1) Inject(Fault::kPinningFails);
    const Member member(NewId(process), process.rank, 3);
    const Tally tally;
    ExpectTakenAndRight(member);
    EXPECT_EQ(tally.OnNetworkRoute(), tally["calls.taken"]);
  });
  if (IsSkipped()) return;
  for (const std::string& log : logs)
    EXPECT_THAT(LinesWith(log, "WARN"), ElementsAre(HasSubstr("host memory: rank 1")));
}

TEST(SetUp, LeavesSumsToNcclIfOneRankCanPinNothing) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  for (const char* nodes : {"aa", "ab"}) {
    const auto logs = RunRanks(2, OnNodes(nodes), [](const Process& process) {
      if (process.rank == 1) Inject(Fault::kNoPinnedMemory);
      ExpectForwardedAndRight(Member(NewId(process), process.rank, 2));
    });
    ExpectOneWarningEach(logs, HasSubstr("cannot run: rank 1"));
  }
}

TEST(SetUp, LogsTheLinksTheRouteAndWhy) {
  const auto logs = RunMembers(2, {"NCCL_P2P_LEVEL=0", "NCCL_DEBUG=INFO"},
                               [](const Process&, Member& member) { ExpectTakenAndRight(member); });
  for (const std::string& log : logs) {
    EXPECT_THAT(LinesWith(log, "take the route"),
                ElementsAre(AllOf(HasSubstr("host_exact"), HasSubstr("NCCL_P2P_LEVEL forbids"),
                                  HasSubstr("links between pairs of ranks: 1 "))));
  }
}

TEST(SetUp, LeavesSumsToNcclIfOneRankCannotUseItsGpu) {
  if (!CanInjectFaults()) GTEST_SKIP() << kNoFaults;
  for (const char* node : {"1:NCCL_HOSTID=a", "1:NCCL_HOSTID=b"}) {
    const auto logs = RunRanks(2, {"NCCL_HOSTID=a", node}, [](const Process& process) {
      if (process.rank == 1) Inject(Fault::kOldDriver);
      ncclConfig_t config = NonBlocking();
      ExpectForwardedAndRight(Member(NewId(process), process.rank, 2));
      ExpectForwardedAndRight(Member(NewId(process), process.rank, 2, &config));
    });
    ExpectOneWarningEach(
        logs, AllOf(HasSubstr("cannot run: rank 1"), HasSubstr(OnDouble() ? "CUDA" : "12.3")));
  }
}

TEST(SetUp, FailsAllIfOneRankCannotUseItsGpuAndAnyIsStrict) {
  if (!CanInjectFaults()) GTEST_SKIP() << kNoFaults;
  RunRanks(3, {"2:TRUESUM_STRICT=1"}, [](const Process& process) {
    if (process.rank == 1) Inject(Fault::kOldDriver);
    Member member(NewId(process), process.rank, 3);
    IntegerSum(member);
    EXPECT_EQ(member.AsyncError(), ncclSuccess);
    EXPECT_EQ(Call(member).Issue(), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(member.comm),
                AllOf(HasSubstr("TRUESUM_STRICT"), HasSubstr("rank 1")));
  });
}

TEST(SetUp, LeavesAnOldNcclAlone) {
  const auto logs = RunRanks(2, {"FAKE_NCCL_VERSION=22602"}, [](const Process& process) {
    int version = 0;
    CHECK_NCCL(ncclGetVersion(&version));
    if (version >= NCCL_VERSION(2, 27, 3)) Process::Skip("needs an NCCL before 2.27.3");
    ncclConfig_t config = NonBlocking();
    ExpectForwardedAndRight(Member(NewId(process), process.rank, 2));
    ExpectForwardedAndRight(Member(NewId(process), process.rank, 2, &config));
  });
  ExpectOneWarningEach(logs, HasSubstr("2.27.3"));
}

}  // namespace
}  // namespace truesum::test
