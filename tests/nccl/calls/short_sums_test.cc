// Groups of many short sums, which share a kernel inside a node.

#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "tests/nccl/graph.h"
#include "tests/nccl/typed.h"
#include "tests/nccl/world.h"

namespace truesum::test {
namespace {

class ShortSums : public WorldTest {
 protected:
  // Every type, collective, root and alignment. A few sums are scaled or long, and so run alone.
  static std::deque<TypedCall> Mixed(int count, uint64_t seed, size_t most_bytes) {
    std::deque<TypedCall> calls;
    for (uint64_t step = seed; step < seed + count; ++step) {
      TypedSpec spec = MixedTypedSpec(step, WorldSize(), step % 53 == 0 ? 400000 : most_bytes);
      if (spec.op == kScaledSum && step % 37 != 0) spec.op = kPlainSum;
      calls.push_back(Prepare(World(), ForMode(spec)));
    }
    return calls;
  }

  // A group ends after each call for which `ends` is true.
  static void IssueAll(std::deque<TypedCall>& calls, const std::function<bool()>& ends) {
    CHECK_NCCL(ncclGroupStart());
    for (TypedCall& call : calls) {
      EXPECT_EQ(Issue(World(), call), ncclSuccess);
      if (!ends()) continue;
      CHECK_NCCL(ncclGroupEnd());
      CHECK_NCCL(ncclGroupStart());
    }
    CHECK_NCCL(ncclGroupEnd());
  }

  static void ExpectRight(const std::deque<TypedCall>& calls) {
    World().stream.Synchronize();
    CHECK_NCCL(World().AsyncError());
    for (size_t n = 0; n < calls.size(); ++n) ASSERT_TRUE(calls[n].Right()) << "call " << n;
  }

  // Sums of up to so many bytes take one shot or two.
  static size_t Medium() { return OnDouble() ? 8000 : 500000; }

  static bool InOneNode() { return WorldSize() > 1 && !OnNetworkRoute(); }
};

TEST_F(ShortSums, OfEveryKindAreRightInOneGroup) {
  uint64_t seed = 0;
  for (const auto& [count, most_bytes] :
       {std::pair(4, size_t{64}), {130, 64}, {60, 5000}, {20, 70000}, {24, Medium()}}) {
    std::deque<TypedCall> calls = Mixed(count, seed += 1001, most_bytes);
    IssueAll(calls, [] { return false; });
    ExpectRight(calls);
  }
}

TEST_F(ShortSums, AreRightHoweverEachRankGroupsThem) {
  if (!InOneNode()) GTEST_SKIP() << "needs several ranks in one node";
  for (int round = 0; round < 12; ++round) {
    std::deque<TypedCall> calls = Mixed(40, 100 * round + 1, round % 2 == 0 ? 300 : Medium());
    // In some rounds only the last rank differs, and in some it makes no groups at all.
    const bool last = WorldRank() == WorldSize() - 1;
    std::mt19937 random(100 * round + (round % 3 == 0 ? WorldRank() : static_cast<int>(last)));
    IssueAll(calls, [&] { return (last && round % 3 == 2) || random() % 8 == 0; });
    ExpectRight(calls);
  }
}

// Calls with one seed have one scalar on each rank.
TEST_F(ShortSums, WithOneScalarAreRightTogetherAndInTurn) {
  if (!InOneNode()) GTEST_SKIP() << "needs several ranks in one node";
  for (int round = 0; round < 10; ++round) {
    std::deque<TypedCall> calls;
    for (int step = 0; step < 15; ++step) {
      TypedSpec spec = MixedTypedSpec(5 * (15 * round + step) + round % 5, WorldSize(), Medium());
      spec.op = kScaledSum;
      spec.seed = round;
      calls.push_back(Prepare(World(), ForMode(spec)));
    }
    int issued = 0;
    IssueAll(calls, [&] { return round >= 5 && WorldRank() == 1 && ++issued % 7 < 2; });
    ExpectRight(calls);
  }
}

TEST_F(ShortSums, ThatShareABufferRunInOrder) {
  if (!InOneNode()) GTEST_SKIP() << "needs several ranks in one node";
  constexpr int kRepeats = 5;
  const Member& world = World();
  const GuardedBuffer buffer(world.device, 2);
  const uint16_t one = 0x3f80;
  buffer.Write({0, one});  // An fp32.
  CHECK_NCCL(ncclGroupStart());
  for (int n = 0; n < kRepeats; ++n) {
    CHECK_NCCL(ncclAllReduce(buffer.data(), buffer.data(), 1, ncclFloat32, ncclSum, world.comm,
                             world.stream.get()));
  }
  CHECK_NCCL(ncclGroupEnd());
  world.stream.Synchronize();
  float sum = 0;
  std::memcpy(&sum, buffer.Read().data(), sizeof sum);
  EXPECT_EQ(sum, std::pow(world.size, kRepeats));
}

TEST_F(ShortSums, AreOneNodeOfAGraph) {
  if (!InOneNode()) GTEST_SKIP() << "needs several ranks in one node";
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  Completed(World(), {});
  std::deque<TypedCall> calls = Mixed(30, 75, 200);
  const Graph graph(World().stream, [&] { IssueAll(calls, [] { return false; }); });
  EXPECT_EQ(graph.NodesOfType(cudaGraphNodeTypeKernel).size(), 1);
  graph.Launch(World().stream);
  ExpectRight(calls);
}

}  // namespace
}  // namespace truesum::test
