// Sums beside a group's transfers, and beside the program's own kernels.

#include "tests/nccl/graph.h"
#include "tests/nccl/parity/exchange.h"
#include "tests/nccl/parity/kernels.h"

namespace truesum::test {
namespace {

void ExpectAnyOrderToComplete(const std::vector<std::string>& settings, bool in_graph) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(2, settings, [&](const Process&, Member& member) {
    using Peer = Exchange::Peer;
    Exchange exchange(member);
    ExpectRight(exchange.call);
    for (const int sender : {0, 1}) exchange.Transfer(sender, member.stream.get());
    member.stream.Synchronize();
    for (const Peer peer : {Peer::kGroupsToo, Peer::kSumsFirst, Peer::kTransfersFirst}) {
      for (const int sender : {0, 1}) {
        SCOPED_TRACE(testing::Message()
                     << "order " << static_cast<int>(peer) << " from " << sender);
        ASSERT_NO_THROW(exchange.ExpectToComplete(sender, peer, in_graph));
        if (testing::Test::HasFailure()) return;
      }
    }
    ExpectTaken(7);
  });
}

TEST(Parity, AGroupsTransferPassesItsSumInAGraph) { ExpectAnyOrderToComplete({}, true); }

TEST(Parity, AGroupsTransferPassesItsSumInAGraphWithOneQueue) {
  ExpectAnyOrderToComplete({"CUDA_DEVICE_MAX_CONNECTIONS=1"}, true);
}

TEST(Parity, AGroupsTransferPassesItsSumInAGraphAcrossNodes) {
  ExpectAnyOrderToComplete(OnNodes("ab"), true);
}

TEST(Parity, AGroupsTransferPassesItsSumWithBlockingLaunches) {
  ExpectAnyOrderToComplete({"CUDA_LAUNCH_BLOCKING=1"}, false);
}

TEST(Parity, AGroupsTransferPassesItsSumWithBlockingLaunchesAcrossNodes) {
  ExpectAnyOrderToComplete(OnNodes("ab", {"CUDA_LAUNCH_BLOCKING=1"}), false);
}

TEST(Parity, AGroupsTransferPassesTheFirstSum) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(2, {}, [](const Process& process, Member& member) {
    const Exchange exchange(member);
    cudaStream_t stream = member.stream.get();
    exchange.Transfer(0, stream);
    member.stream.Synchronize();
    if (process.rank == 0) {
      exchange.Both(0, stream);
    } else {
      exchange.Transfer(0, stream);
      CHECK_NCCL(exchange.call.Issue());
    }
    EXPECT_TRUE(exchange.call.Right());
    ExpectTaken(1);
  });
}

// These settings leave rank 0's stacks as small as they would be on a GPU of its own.
TEST(Parity, AGroupsFirstSendPassesItsSumAfterAnAllGather) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunRanks(2, {"NCCL_MULTI_RANK_GPU_ENABLE=", "TEST_APART=1"}, [](const Process& process) {
    if (process.rank == 1) CHECK_CUDA(cudaDeviceSetLimit(cudaLimitStackSize, 2048));
    const Member member(NewId(process), process.rank, 2);
    Exchange exchange(member);
    const GuardedBuffer all(member.device, 16);
    ExpectRight(exchange.call);
    CHECK_NCCL(ncclAllGather(all.data() + 8 * member.rank, all.data(), 16, ncclUint8, member.comm,
                             member.stream.get()));
    member.stream.Synchronize();
    exchange.ExpectToComplete(0, Exchange::Peer::kTransfersFirst, false);
    ExpectTaken(2);
  });
}

TEST(Parity, AGroupKeepsItsStreamsPriority) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(2, {"NCCL_MAX_CTAS=2"}, [](const Process& process, Member& member) {
    int lowest = 0;
    int highest = 0;
    cudaStream_t urgent = nullptr;
    CHECK_CUDA(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    CHECK_CUDA(cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, highest));
    const Exchange exchange(member);
    for (const int busy_ms : {0, 0, 1000}) {
      process.Barrier();
      if (process.rank == 0) CHECK_CUDA(KeepBusy(busy_ms, member.stream.get()));
      process.Barrier();
      const auto start = std::chrono::steady_clock::now();
      exchange.Both(0, urgent);
      CHECK_CUDA(cudaStreamSynchronize(urgent));
      const double group_seconds = SecondsSince(start);
      member.stream.Synchronize();
      if (busy_ms == 0 || process.rank != 0) continue;
      printf("The group took %.2f ms of %.0f.\n", 1e3 * group_seconds, 1e3 * SecondsSince(start));
      EXPECT_LT(group_seconds, SecondsSince(start) / 4) << "the group waited for the busy stream";
    }
    EXPECT_TRUE(exchange.call.Right());
    CHECK_CUDA(cudaStreamDestroy(urgent));
  });
}

TEST(Parity, ADependentLaunchWithoutItsWaitSeesTheResults) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  for (const char* route : {"TRUESUM_ROUTE=peer", "TRUESUM_ROUTE=host"}) {
    RunMembers(2, {route, "NCCL_MAX_CTAS=8"}, [](const Process&, Member& member) {
      int major = 0;
      CHECK_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, member.device));
      if (major < 9) Process::Skip("needs compute capability 9.0");
      const GuardedBuffer stale(member.device, 1);
      stale.Write({0});
      cudaStream_t stream = member.stream.get();
      CHECK_CUDA(SearchWithoutWaiting(nullptr, 0, 0, nullptr, stream));  // Loads the kernel.
      for (const size_t count : {4 << 10, 64 << 10, 512 << 10, 4 << 20}) {
        const Call call(member, Integers(count));
        ExpectRight(call);
        const Graph graph(member.stream, [&] {
          CHECK_CUDA(cudaMemsetAsync(call.recv(), 0xFF, 2 * count, stream));
          CHECK_NCCL(call.Issue());
          CHECK_CUDA(SearchWithoutWaiting(call.recv(), count, 0xFFFF, stale.data(), stream));
        });
        for (int round = 0; round < 100; ++round) {
          graph.Launch(member.stream);
          CHECK_CUDA(cudaMemsetAsync(call.recv(), 0xFF, 2 * count, stream));
          CHECK_NCCL(call.Issue());
          CHECK_CUDA(SearchWithoutWaiting(call.recv(), count, 0xFFFF, stale.data(), stream));
        }
        EXPECT_TRUE(call.Right());
        EXPECT_EQ(stale.Read(), Elements{0}) << count;
      }
    });
  }
}

// Megatron sets this variable, and counts on its kernels running beside its sums.
TEST(Parity, AKernelPassesASumBetweenNodesInOneHardwareQueue) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  for (const std::string nodes : {"ab", "aabb"}) {
    RunMembers(static_cast<int>(nodes.size()), OnNodes(nodes, {"CUDA_DEVICE_MAX_CONNECTIONS=1"}),
               [&](const Process& process, Member& member) {
                 const Stream other(member.device);
                 CHECK_CUDA(KeepBusy(1, other.get()));
                 for (const Spec& spec : {Integers(nodes == "ab" ? 1024 : 12 << 20),
                                          Integers(1 << 16, kReduceScatter)}) {
                   ExpectRight(Call(member, spec));
                   const Call call(member, spec, 2);
                   ExpectToReturnBeforeLatePeers(process, [&] {
                     const ncclResult_t result = call.Issue();
                     CHECK_CUDA(KeepBusy(1, other.get()));
                     other.Synchronize();
                     return result;
                   });
                   EXPECT_TRUE(call.Right());
                 }
               });
  }
}

}  // namespace
}  // namespace truesum::test
