// Ranks that differ, first calls, windows and the ends of communicators.

#include "tests/nccl/graph.h"
#include "tests/nccl/parity/parity.h"

namespace truesum::test {
namespace {

// As when a trainer sends weights to an inference engine, which warms up with one fp32 sum.
TEST(Parity, ARankMayBeOff) {
  for (const char* nodes : {"aa", "ab"}) {
    RunMembers(2, OnNodes(nodes, {"1:TRUESUM_MODE=off"}), [](const Process&, Member& member) {
      ExpectSumOfOnes<float>(member, ncclFloat32);
      ExpectRight(Call(member, Integers()));
      ExpectTaken(0);
    });
  }
}

TEST(Parity, RanksMayChooseOtherTypes) {
  for (const char* nodes : {"aa", "ab"}) {
    RunMembers(2, OnNodes(nodes, {"0:TRUESUM_TYPES=all", "1:TRUESUM_TYPES=bf16"}),
               [](const Process&, Member& member) {
                 ExpectSumOfOnes<float>(member, ncclFloat32);
                 ExpectRight(Call(member, Integers()));
                 ExpectTaken(1);
               });
  }
}

TEST(Parity, OneRankMayReplayAFirstSumThatTheOtherCallsEagerly) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(2, {}, [](const Process& process, Member& member) {
    Call call(member, Integers(4 << 20));
    std::optional<Graph> graph;
    if (process.rank == 0) graph.emplace(member.stream, [&] { CHECK_NCCL(call.Issue()); });
    for (int seed = 2; seed < 6; ++seed, SleepMilliseconds(50)) {
      call.Fill(seed);
      if (graph) graph->Launch(member.stream);
      if (!graph) CHECK_NCCL(call.Issue());
      EXPECT_TRUE(call.Right());
    }
    CHECK_NCCL(member.AsyncError());
  });
}

TEST(Parity, OneRankMayDeregisterAWindowThatIsNotInUse) {
  if (IF_PRESENT(ncclGetPeerDevicePointer) == nullptr) GTEST_SKIP() << "needs NCCL 2.29";
  RunMembers(2, {}, [](const Process& process, Member& member) {
    constexpr size_t kBytes = 6 << 20;
    const size_t count = OnDouble() ? 240 << 10 : 2400 << 10;
    std::shared_ptr<void> memory[3];
    ncclWindow_t windows[3] = {};
    for (int i = 0; i < 3; ++i) {
      memory[i] = NcclMemory(kBytes);
      CHECK_NCCL(ncclCommWindowRegister(member.comm, memory[i].get(), kBytes, &windows[i],
                                        NCCL_WIN_COLL_SYMMETRIC));
    }
    if (process.rank == 0)
      CHECK_NCCL(ncclCommWindowDeregister(member.comm, std::exchange(windows[0], nullptr)));
    ExpectRight(Call(member, Integers(count), GuardedBuffer(memory[1], member.device, count),
                     GuardedBuffer(memory[2], member.device, count)));
    ExpectTaken(1);
    process.Barrier();
    for (ncclWindow_t window : windows) {
      if (window != nullptr) CHECK_NCCL(ncclCommWindowDeregister(member.comm, window));
    }
  });
}

TEST(Parity, AFirstSumWarmsNcclUp) {
  for (const char* nodes : {"aa", "ab"}) {
    RunMembers(2, OnNodes(nodes), [](const Process& process, Member& member) {
      const Call sum(member, Integers());
      const Call maximum(member, {kAllReduce, 1024, ncclMax});
      ExpectRight(sum);
      ExpectRight(sum);
      if (OnDouble()) {
        EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclAllReduce"), 1U);
      } else {
        ExpectToReturnBeforeLatePeers(process, [&] { return maximum.Issue(); });
        EXPECT_FALSE(maximum.Untouched());
      }
      ExpectTaken(2);
    });
  }
}

TEST(Parity, AfterAnyCollectiveASumWaitsForNoPeer) {
  for (const char* nodes : {"aa", "ab"}) {
    RunMembers(2, OnNodes(nodes), [&](const Process& process, Member& member) {
      const Call call(member, Integers());
      ExpectSumOfOnes<int32_t>(member, ncclInt32);
      if (OnDouble()) {
        // On the host a sum itself waits, so there the private communicator shows the set-up.
        EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclCommInitRankConfig"), nodes[1] == 'b' ? 1U : 0U);
        CHECK_NCCL(call.Issue());
      } else {
        ExpectToReturnBeforeLatePeers(process, [&] { return call.Issue(); });
      }
      EXPECT_TRUE(call.Right());
      ExpectTaken(1);
    });
  }
}

TEST(Parity, FirstSumsOfTwoCommunicatorsMayShareAGroupAndAStream) {
  RunMembers(2, {}, [](const Process& process, Member& parent) {
    for (int round = 0; round < 3; ++round) {
      const Member members[] = {{NewId(process), process.rank, 2},
                                {NewId(process), process.rank, 2}};
      const Call calls[] = {Call(members[0], Integers()), Call(members[1], Integers())};
      CHECK_NCCL(ncclGroupStart());
      for (const Call& call : calls) CHECK_NCCL(call.Issue(parent.stream.get()));
      CHECK_NCCL(ncclGroupEnd());
      parent.stream.Synchronize();
      for (const Call& call : calls) EXPECT_TRUE(call.Right());
    }
    ExpectTaken(6);
  });
}

TEST(Parity, AFirstSumMayShareAGroupWithAnotherCommunicatorsFirstSend) {
  RunMembers(2, {}, [](const Process& process, Member& member) {
    const Member other(NewId(process), process.rank, 2);
    const Call call(member, Integers());
    const GuardedBuffer message(member.device, 4);
    cudaStream_t stream = other.stream.get();
    if (process.rank == 1)
      CHECK_NCCL(ncclRecv(message.data(), 8, ncclUint8, 0, other.comm, stream));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(call.Issue());
    if (process.rank == 0)
      CHECK_NCCL(ncclSend(message.data(), 8, ncclUint8, 1, other.comm, stream));
    CHECK_NCCL(ncclGroupEnd());
    other.stream.Synchronize();
    EXPECT_TRUE(call.Right());
    ExpectTaken(1);
  });
}

TEST(Parity, WithoutRuntimeConnectEvenAFirstSumWaitsForNoPeer) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(2, OnNodes("ab", {"NCCL_RUNTIME_CONNECT=0"}),
             [](const Process& process, Member& member) {
               const Call call(member, Integers());
               ExpectToReturnBeforeLatePeers(process, [&] { return call.Issue(); });
               EXPECT_TRUE(call.Right());
               ExpectTaken(1);
             });
}

TEST(Parity, NcclMayBeLeftNoAllGather) {
  RunMembers(2, OnNodes("ab", {"NCCL_ALGO=Tree"}), [](const Process&, Member& member) {
    ExpectRight(Call(member, Integers()));
    ExpectTaken(1);
    if (OnDouble()) {
      EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclAllGather"), 0U);
    }
  });
}

TEST(Parity, TheGpuMayBeResetBetweenCommunicators) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunRanks(2, {"NCCL_LAUNCH_ORDER_IMPLICIT=1"}, [](const Process& process) {
    for (int round = 0; round < 2; ++round) {
      UseDeviceOf(process.rank);
      ExpectRight(Call(Member(NewId(process), process.rank, 2), Integers()));
      process.Barrier();
      CHECK_CUDA(cudaDeviceReset());
    }
    ExpectTaken(2);
  });
}

TEST(Parity, AnIdleParentSumsAfterAShrinkWithAbort) {
  for (const char* nodes : {"aaa", "aba"}) {
    RunMembers(3, OnNodes(nodes), [](const Process& process, Member& parent) {
      const Call call(parent, Integers());
      ExpectRight(call);
      process.Barrier();
      if (int last = 2; process.rank != last) {
        ncclComm_t child = nullptr;
        CHECK_NCCL(ncclCommShrink(parent.comm, &last, 1, &child, nullptr, NCCL_SHRINK_ABORT));
        ExpectRight(Call(Member(child), Integers()));
      }
      ExpectRight(Call(parent, Integers(), 2));
      ExpectTaken(process.rank == 2 ? 2 : 3);
    });
  }
}

}  // namespace
}  // namespace truesum::test
