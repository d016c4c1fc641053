// Communicators across nodes that share NCCL's resources, and so truesum's.

#include <list>

#include "tests/nccl/graph.h"
#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

constexpr char kShare[] = "NCCL_COMM_SPLIT_SHARE_RESOURCES=1";
constexpr Spec kLong = {kAllReduce, 200'001};

ncclComm_t Split(const Member& parent, int color, int key = 0) {
  ncclComm_t child = nullptr;
  CHECK_NCCL(ncclCommSplit(parent.comm, color, key, &child, nullptr));
  return child;
}

void ExpectExactSum(const Member& member) {
  const Call call(member, kLong);
  CHECK_NCCL(call.Run());
  EXPECT_TRUE(call.Right());
}

// What all ranks on the GPU use.
size_t UsedBytes(const Process& process) {
  size_t free = 0;
  size_t total = 0;
  process.Barrier();
  if (!OnDouble()) CHECK_CUDA(cudaMemGetInfo(&free, &total));
  process.Barrier();
  return total - free;
}

TEST(Sharing, LeavesAChildLittleMemoryOfItsOwn) {
  RunMembers(4, OnNodes("aabb", {kShare}), [](const Process& process, Member& parent) {
    ExpectExactSum(parent);
    size_t used = UsedBytes(process);
    ncclComm_t plain = nullptr;
    CHECK_NCCL(pncclCommSplit(parent.comm, 0, -parent.rank, &plain, nullptr));
    const GuardedBuffer buffer(parent.device, kLong.count);
    CHECK_NCCL(pncclAllReduce(buffer.data(), buffer.data(), buffer.size(), ncclBfloat16, ncclSum,
                              plain, parent.stream.get()));
    parent.stream.Synchronize();
    const size_t plain_bytes = (UsedBytes(process) - used) / process.size;
    CHECK_NCCL(pncclCommDestroy(plain));
    used = UsedBytes(process);
    const Tally tally;
    const auto creations = [] {
      return OnDouble() ? IF_PRESENT(FakeNcclCalls)("ncclCommInitRankConfig") : 0;
    };
    const uint64_t before = creations();
    const Member whole(Split(parent, 0, -parent.rank));
    ExpectExactSum(whole);
    const size_t child_bytes = (UsedBytes(process) - used) / process.size;
    if (process.rank == 0)
      printf("a child takes %zu MiB a rank, and %zu in NCCL\n", child_bytes >> 20,
             plain_bytes >> 20);
    EXPECT_LE(child_bytes, plain_bytes + (12U << 20));
    const Member rail(Split(parent, parent.rank % 2));
    ExpectExactSum(rail);
    EXPECT_LE(tally["bytes.scratch"], 8 << 20);
    EXPECT_EQ(creations(), before);
    EXPECT_EQ(tally["calls.taken"], 2);
  });
}

// The teams have other ranks in each node, and other peers. Each has a stream of its own.
TEST(Sharing, KeepsTheCallsOfRelativesApart) {
  for (const char* memory : {"NCCL_P2P_DISABLE=0", "NCCL_P2P_DISABLE=1"}) {
    RunMembers(6, OnNodes("aaabbb", {kShare, memory}), [](const Process& process, Member& parent) {
      std::list<Member> children;
      children.emplace_back(Split(parent, parent.rank % 2));
      children.emplace_back(Split(parent, parent.rank == 0 || parent.rank == 5 ? 0 : 1));
      const Member* const members[] = {&children.front(), &parent, &children.back()};
      for (int round = 0; round < 4; ++round) {
        std::list<Call> calls;
        for (int i = 0; i < 6; ++i) calls.emplace_back(*members[i % 3], kLong, 6 * round + i);
        if (round == 2) CHECK_NCCL(ncclGroupStart());
        if (process.rank == round) members[round % 3]->stream.Delay(20);
        for (const Call& call : calls) CHECK_NCCL(call.Issue());
        if (round == 2) CHECK_NCCL(ncclGroupEnd());
        for (const Call& call : calls) EXPECT_TRUE(call.Right());
      }
      EXPECT_EQ(Counter("calls.taken"), 24U);
    });
  }
}

TEST(Sharing, OrdersAGraphAmongARelativesCalls) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(4, OnNodes("aabb", {kShare}), [](const Process&, Member& parent) {
    const Member child(Split(parent, 0));
    Call eager(parent, kLong);
    Call captured(child, kLong);
    CHECK_NCCL(eager.Run());
    const Graph graph(child.stream, [&] { CHECK_NCCL(captured.Issue()); });
    for (int seed = 2; seed < 10; seed += 2) {
      eager.Fill(seed);
      captured.Fill(seed + 1);
      graph.Launch(child.stream);
      CHECK_NCCL(eager.Issue());
      graph.Launch(child.stream);
      EXPECT_TRUE(eager.Right());
      EXPECT_TRUE(captured.Right());
    }
  });
}

TEST(Sharing, OutlastsTheParentAndEndsWithTheLastChild) {
  RunRanks(4, OnNodes("aabb", {kShare}), [](const Process& process) {
    std::optional<Member> parent(std::in_place, NewId(process), process.rank, 4);
    ExpectExactSum(*parent);
    std::optional<Member> child(std::in_place, Split(*parent, 0));
    ExpectExactSum(*child);
    parent.reset();
    ExpectExactSum(*child);
    if (IF_PRESENT(ncclCommSuspend) != nullptr) {
      CHECK_NCCL(IF_PRESENT(ncclCommSuspend)(child->comm, NCCL_SUSPEND_MEM));
      EXPECT_EQ(Counter("bytes.scratch"), 0U);
      CHECK_NCCL(IF_PRESENT(ncclCommResume)(child->comm));
      ExpectExactSum(*child);
    }
    child.reset();
    EXPECT_EQ(Counter("bytes.scratch"), 0U);
  });
}

TEST(Sharing, FailsTheRelativesOfACommunicatorThatTimesOut) {
  RunMembers(2, OnNodes("ab", {kShare, "TRUESUM_TIMEOUT=1s"}),
             [](const Process& process, Member& parent) {
               ExpectExactSum(parent);
               Member child(Split(parent, 0));
               ExpectExactSum(child);
               if (process.rank == 0) {
                 EXPECT_EQ(Call(child).Run(), ncclRemoteError);
                 EXPECT_EQ(Call(parent).Run(), ncclRemoteError);
                 EXPECT_THAT(ncclGetLastError(parent.comm), HasSubstr("TRUESUM_TIMEOUT"));
               }
               process.Barrier();
               child.Abort();
               parent.Abort();
             });
}

TEST(BetweenNodes, ThePrivateCommunicatorIsSuspendedToo) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunMembers(2, OnNodes("ab"), [](const Process&, Member& member) {
    ExpectExactSum(member);
    CHECK_NCCL(IF_PRESENT(ncclCommSuspend)(member.comm, NCCL_SUSPEND_MEM));
    CHECK_NCCL(IF_PRESENT(ncclCommResume)(member.comm));
    EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclCommSuspend"), 2U);
    EXPECT_EQ(IF_PRESENT(FakeNcclCalls)("ncclCommResume"), 2U);
    ExpectExactSum(member);
  });
}

}  // namespace
}  // namespace truesum::test
