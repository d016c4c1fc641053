// Sums that are too long for their messages between nodes: they stay exact, and nothing hangs.

#include <csignal>
#include <thread>

#include "tests/nccl/graph.h"
#include "tests/nccl/summaries.h"
#include "tests/nccl/typed.h"

namespace truesum::test {
namespace {

using std::chrono::steady_clock;
using testing::AnyOf;
using testing::ElementsAre;
using testing::IsEmpty;

// Its overflow takes several parcels for each row.
constexpr Spec kRandom = {kReduceScatter, 100'001, ncclSum, Pattern::kRandomBits};

void ExpectExact(const Call& call) {
  CHECK_NCCL(call.Run());
  EXPECT_TRUE(call.Right());
}

// at(rank, index) gives the addends of a mean.
void ExpectExactMean(const Member& member, size_t count,
                     const std::function<uint16_t(int, size_t)>& at) {
  std::vector<Elements> inputs(member.size, Elements(count));
  for (int rank = 0; rank < member.size; ++rank) {
    for (size_t i = 0; i < count; ++i) inputs[rank][i] = at(rank, i);
  }
  const GuardedBuffer buffer(member.device, count);
  buffer.Write(inputs[member.rank]);
  CHECK_NCCL(ncclAllReduce(buffer.data(), buffer.data(), count, ncclBfloat16, ncclAvg, member.comm,
                           member.stream.get()));
  member.stream.Synchronize();
  EXPECT_TRUE(SameBits(buffer.Read(), Exact(inputs, Reduction::kAvg)));
}

TEST(Overflow, OfRandomBitsIsExactAndCounted) {
  for (const std::string nodes : {"aaabbb", "abaca"}) {
    const auto logs = RunMembers(
        static_cast<int>(nodes.size()), OnNodes(nodes, {kJson}),
        [](const Process&, Member& member) {
          ExpectExact(Call(member, kRandom));
          ExpectExact(Call(member, {kAllReduce, 300'007, ncclAvg, Pattern::kRandomBits, true, 3}));
          EXPECT_EQ(Counter("calls.compact"), 2U);
        });
    if (IsSkipped()) return;
    EXPECT_GE(Summary(logs[0]).at("overflow").at("messages"), 2);
    EXPECT_GT(Summary(logs[0]).at("overflow").at("bytes"), 400'000);
    EXPECT_THAT(LinesWith(logs[0], "WARN"), IsEmpty());
  }
}

// Each communicator makes too few calls for its messages to grow.
TEST(Overflow, IsExactForEveryTypeOpAndCollective) {
  RunRanks(5, OnNodes("abaab", {"TRUESUM_EXCHANGE_BYTES=0"}), [](const Process& process) {
    for (int type = 0; type < kFloatTypeCount; ++type) {
      for (const TypedOp op : {kPlainSum, kMean, kScaledSum}) {
        if (!OnDouble() && op != type % 3) continue;
        const Member member(NewId(process), process.rank, process.size);
        for (const TypedCollective collective : {kToAll, kScattered, kToRoot}) {
          const uint64_t seed = uint64_t{3} * type + collective;
          const size_t count = collective == kScattered ? 70'001 : 350'001;
          EXPECT_TRUE(
              Completed(member, {type, collective, op, count, 1, seed % 2 == 0, seed % 5, seed})
                  .Right());
        }
      }
    }
    EXPECT_EQ(Counter("calls.compact"), Counter("calls.taken"));
    EXPECT_GT(Counter("calls.overflow"), 0U);
  });
}

TEST(Overflow, ComesOfOneLargeRankButNotOfNanOrZeros) {
  RunMembers(8, OnNodes("aaaabbbb"), [](const Process& process, Member& member) {
    constexpr size_t kCount = 8 << 16;
    const Data normal = {Pattern::kNormal, 8, 4};
    ExpectExactMean(member, kCount, [&](int rank, size_t i) -> uint16_t {
      if (i / 1000 % 3 == 0) return i % 7 == 0 && rank == 5 ? 0 : 0x8000;
      const uint16_t specials[] = {0xFFC1, 0x7F80, 0xFF80, normal.At(rank, i)};
      return i / 1000 % 3 == 1 ? specials[Hash(1, rank, i) % 4] : normal.At(rank, i);
    });
    EXPECT_EQ(Counter("calls.overflow"), 0U);
    ExpectExactMean(member, kCount, [&](int rank, size_t i) {
      return ToBf16(FromBf16(normal.At(rank, i)) * (rank == 1 ? 1024.0F : 1.0F));
    });
    EXPECT_EQ(Counter("calls.overflow"), process.rank < 4 ? 2U : 0U);
  });
}

// The ranks of the first node have sums some bits too long, and the others must follow them.
TEST(Overflow, ThatKeepsComingMakesMessagesLongerForAWhile) {
  const auto logs = RunMembers(6, OnNodes("aaabbb"), [](const Process&, Member& member) {
    const Data normal = {Pattern::kNormal, 6, 5};
    const auto sent_for = [&](float scale) {
      const Tally tally;
      ExpectExactMean(member, 6 << 16, [&](int rank, size_t i) {
        return ToBf16(FromBf16(normal.At(rank, i)) * (rank == 1 ? scale : 1.0F));
      });
      return tally["bytes.sent"];
    };
    const int64_t usual = sent_for(1);
    int calls = 0;
    while (sent_for(4096) == usual && ++calls < 100) SleepMilliseconds(100);
    EXPECT_THAT(calls, AllOf(testing::Ge(4), testing::Lt(100)));
    const Tally later;
    EXPECT_LT(sent_for(4096), 1.5 * static_cast<double>(usual));
    EXPECT_EQ(later["calls.compact"], 1);
    EXPECT_EQ(later["calls.overflow"], 0);

    const Call small(member, {kAllReduce, 1});
    for (int group = 0; group < 4; ++group) {
      CHECK_NCCL(ncclGroupStart());
      for (int i = 0; i < 256; ++i) CHECK_NCCL(small.Issue());
      CHECK_NCCL(ncclGroupEnd());
    }
    EXPECT_EQ(sent_for(1), usual);
  });
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "WARN"), ElementsAre(HasSubstr("bf16 sums keep overflowing")));
  EXPECT_THAT(LinesWith(logs[5], "WARN"), IsEmpty());
}

// The ranks are at different calls when they agree, and on a GPU some are many calls ahead.
TEST(Overflow, ThatNoMessageHoldsEndsInSendingAddends) {
  RunMembers(4, OnNodes("aaab"), [](const Process& process, Member& member) {
    Call call(member, {kReduceScatter, 20'000, ncclSum, Pattern::kRandomBits});
    for (int round = 0; round < 100 && Counter("calls.chunked") == 0; ++round) {
      call.Fill(round);
      for (int i = 0; i < 5; ++i) {
        SleepMilliseconds(static_cast<int>(Hash(process.rank, round, i) % 20));
        CHECK_NCCL(call.Issue());
      }
      EXPECT_TRUE(call.Right());
    }
    const Tally tally;
    ExpectExact(call);
    EXPECT_EQ(tally["calls.chunked"], 1);
    EXPECT_EQ(tally["calls.overflow"], 0);
  });
}

TEST(Overflow, IsExactInAGraphThatKeepsItsMessages) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(4, OnNodes("aaab"), [](const Process&, Member& member) {
    Call call(member, kRandom);
    const Graph graph(member.stream, [&] { CHECK_NCCL(call.Issue()); });
    for (int seed = 0; seed < 12; ++seed) {
      call.Fill(seed);
      const Tally tally;
      graph.Launch(member.stream);
      EXPECT_TRUE(call.Right());
      EXPECT_GT(tally["calls.overflow"], 0);
      if (seed % 4 == 3) ExpectExact(call);
    }
  });
}

// cudaFree waits for all kernels, and holds up other threads' calls to CUDA meanwhile.
TEST(Overflow, PassesAConcurrentCudaFree) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(4, OnNodes("aaab"), [](const Process& process, Member& member) {
    ExpectExact(Call(member));
    for (int round = 0; round < 3; ++round) {
      const Call call(member, kRandom, round);
      std::shared_ptr<void> memory = Allocate(member.device, 1 << 20);
      process.Barrier();
      if (process.rank == round) SleepMilliseconds(200);
      CHECK_NCCL(call.Issue());
      std::thread([&] { UseDeviceOf(process.rank), memory.reset(); }).join();
      EXPECT_TRUE(call.Right());
    }
  });
}

// Rank 3 is stopped, so its leader, rank 1, waits for the receipts of its overflow. `interrupt`
// then runs on a thread of rank 1, and gets that process.
void InMidOverflow(const std::function<void(pid_t, Member&)>& interrupt,
                   const std::function<void(const Process&, Member&, const Call&)>& finish,
                   int killed = -1) {
  const auto body = [&](const Process& process) {
    if (!CanRun()) Process::Skip();
    UseDeviceOf(process.rank);
    // A broadcast comes from process 0, which is therefore the last rank.
    Member member(NewId(process), 3 - process.rank, 4);
    ExpectExact(Call(member));
    const Call call(member, kRandom);
    pid_t stopped = getpid();
    process.Broadcast(&stopped, sizeof stopped);
    if (member.rank == 3) raise(SIGSTOP);
    SleepMilliseconds(300);
    std::thread other([&] {
      if (member.rank != 1) return;
      UseDeviceOf(process.rank);
      while (Counter("calls.overflow") < 2) SleepMilliseconds(10);
      SleepMilliseconds(500);
      interrupt(stopped, member);
    });
    EXPECT_NO_THROW(finish(process, member, call));
    other.join();
  };
  RunProcesses(4, OnNodes("bbaa", {"TRUESUM_TIMEOUT=", "FAKE_NCCL_SILENT=1"}), body, killed);
}

TEST(Overflow, WaitsForAStoppedRank) {
  InMidOverflow([](pid_t stopped, Member&) { kill(stopped, SIGCONT); },
                [](const Process&, Member&, const Call& call) { ExpectExact(call); });
}

// The rank that dies has no kernel running.
TEST(Overflow, ToAKilledRankEndsWithItsName) {
  InMidOverflow([](pid_t stopped, Member&) { kill(stopped, SIGKILL); },
                [](const Process&, Member& member, const Call& call) {
                  const auto start = steady_clock::now();
                  EXPECT_THAT(call.Run(), AnyOf(ncclRemoteError, ncclSystemError));
                  EXPECT_LT(SecondsSince(start), 30);
                  EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("rank 3 died"));
                  EXPECT_TRUE(call.AllNan());
                  member.Abort();
                },
                0);
}

TEST(Overflow, EndsAtAnAbort) {
  InMidOverflow(
      [](pid_t stopped, Member& member) {
        const auto start = steady_clock::now();
        EXPECT_EQ(ncclCommAbort(member.comm), ncclSuccess);
        EXPECT_LT(SecondsSince(start), 5);
        kill(stopped, SIGCONT);
      },
      [](const Process& process, Member& member, const Call& call) {
        // The other rail may complete its part.
        const ncclResult_t result = member.rank == 1 ? call.Issue() : call.Run();
        if (member.rank == 3) {
          EXPECT_THAT(result, AnyOf(ncclRemoteError, ncclSystemError));
        }
        EXPECT_TRUE(call.AllNan() || (member.rank % 2 == 0 && call.Right()));
        process.Barrier();
        if (member.rank != 1) member.Abort();
        member.comm = nullptr;
      });
}

TEST(Overflow, IsNeverSentUnencrypted) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  const auto logs = RunRanks(4, OnNodes("aaab"), [](const Process& process) {
    const fake_nccl::EncryptionConfig config;
    CHECK_NCCL(IF_PRESENT(ncclSetEncryption)(&config));
    const Member member(NewId(process), process.rank, 4);
    ExpectExact(Call(member, kRandom));
    EXPECT_EQ(Counter("calls.chunked"), 1U);
  });
  EXPECT_THAT(LinesWith(logs[0], "WARN"), ElementsAre(HasSubstr("would not be encrypted")));
}

}  // namespace
}  // namespace truesum::test
