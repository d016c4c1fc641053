// Stream order and CUDA graphs, which only a GPU has.

#include <deque>
#include <functional>

#include "tests/nccl/world.h"

namespace truesum::test {
namespace {

class Streams : public WorldTest {
 protected:
  void SetUp() override {
    if (OnDouble()) GTEST_SKIP() << kNoGpu;
    WorldTest::SetUp();
  }
};

class Graph {
 public:
  Graph(const Stream& stream, const std::function<void()>& issue) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK_CUDA(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    EXPECT_NO_THROW(issue());
    CHECK_CUDA(cudaStreamEndCapture(stream.get(), &graph));
    CHECK_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CHECK_CUDA(cudaGraphDestroy(graph));
    executable_.reset(executable, cudaGraphExecDestroy);
  }

  void Launch(const Stream& stream) const {
    CHECK_CUDA(cudaGraphLaunch(executable_.get(), stream.get()));
  }

 private:
  std::shared_ptr<CUgraphExec_st> executable_;
};

TEST_F(Streams, MayAlternateWithADifferentOneDelayedOnEachRank) {
  Member& world = World();
  const Stream streams[] = {Stream(world.device), Stream(world.device)};
  std::deque<Call> calls;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    for (const Spec& spec : MixedSpecs()) calls.emplace_back(world, spec, seed);
  }
  const Tally tally;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (i % 4 == 0) streams[world.rank % 2].Delay(10);
    CHECK_NCCL(calls[i].Issue(streams[i % 2].get()));
  }
  for (const Stream& stream : streams) stream.Synchronize();
  for (const Call& call : calls) EXPECT_TRUE(call.Right());
  EXPECT_EQ(tally["calls.taken"], 12);
}

// Each call reads what the one before wrote, and only the communicator orders them. All ranks hold
// the same sum, which is then its own maximum and its own mean.
TEST_F(Streams, KeepIssueOrderBetweenTakenAndForwardedCalls) {
  if (WorldSize() == 1) GTEST_SKIP() << "NCCL does not order a single rank's calls";
  Member& world = World();
  const Stream streams[] = {Stream(world.device), Stream(world.device), Stream(world.device)};
  for (int round = 0; round < 4; ++round) {
    const size_t count = round < 2 ? 1001 : 1 << 20;
    const Call sum(world, {kAllReduce, count}, round);
    const GuardedBuffer maximum(world.device, count);
    const GuardedBuffer mean(world.device, count);
    const Tally tally;
    streams[round % 2].Delay(20);
    CHECK_NCCL(sum.Issue(streams[0].get()));
    CHECK_NCCL(ncclAllReduce(sum.recv(), maximum.data(), count, ncclBfloat16, ncclMax, world.comm,
                             streams[1].get()));
    CHECK_NCCL(ncclAllReduce(maximum.data(), mean.data(), count, ncclBfloat16, ncclAvg, world.comm,
                             streams[2].get()));
    for (const Stream& stream : streams) stream.Synchronize();
    EXPECT_TRUE(sum.Right());
    EXPECT_TRUE(SameBits(maximum.Read(), sum.Result())) << "forwarded after taken, round " << round;
    EXPECT_TRUE(SameBits(mean.Read(), sum.Result())) << "taken after forwarded, round " << round;
    EXPECT_EQ(tally["calls.taken"], 2);
  }
}

TEST_F(Streams, MayBeTheDefaultOnesOrBeDestroyedBetweenCalls) {
  const Call calls[] = {Call(World(), {}, 1), Call(World(), {}, 2), Call(World(), {}, 3),
                        Call(World(), {}, 4)};
  CHECK_NCCL(calls[0].Issue(nullptr));
  CHECK_NCCL(calls[1].Issue(cudaStreamPerThread));
  CHECK_NCCL(calls[2].Issue(Stream(World().device).get()));
  CHECK_NCCL(calls[3].Issue());
  CHECK_CUDA(cudaDeviceSynchronize());
  for (const Call& call : calls) EXPECT_TRUE(call.Right());
}

TEST_F(Streams, ReplayGraphsWithNewInputsASlowRankAndEagerCallsBetween) {
  Member& world = World();
  const Stream other(world.device);
  Call small(world, {kAllReduce, 77, ncclAvg});
  Call grouped(world, {kReduceScatter, 3001});
  Call large(world, {kAllReduce, 1 << 20});
  const Call forwarded(world, {kAllReduce, 16, ncclMax});
  Call eager(world, {kAllReduce, 5003, ncclSum, Pattern::kTies});
  CHECK_NCCL(eager.Run());  // A first call that is captured opens no second lane.
  const Tally tally;
  const Graph graph(world.stream, [&] {
    CHECK_NCCL(small.Issue());
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(grouped.Issue());
    CHECK_NCCL(forwarded.Issue());
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(large.Issue());
  });
  EXPECT_TRUE(small.Untouched());
  EXPECT_EQ(tally["calls.taken"], 3);
  for (int replay = 0; replay < 100; ++replay) {
    const bool with_large = replay % 50 == 49;
    for (Call* call : {&small, &grouped, &eager}) call->Fill(replay);
    if (with_large) large.Fill(replay);
    if (replay % world.size == world.rank) world.stream.Delay(2);
    graph.Launch(world.stream);
    CHECK_NCCL(eager.Issue(replay % 2 == 0 ? world.stream.get() : other.get()));
    other.Synchronize();
    for (const Call* call : {&small, &grouped, &eager}) EXPECT_TRUE(call->Right()) << replay;
    if (with_large) {
      EXPECT_TRUE(large.Right());
    }
  }
  EXPECT_EQ(tally["calls.taken"], 103);
}

// The two lanes are branches, which CUDA must not run in turn in different orders.
TEST_F(Streams, ReplayBothLanesThoughTheRanksGraphsDiffer) {
  Member& world = World();
  Call call(world, {kReduceScatter, 2000001});
  const GuardedBuffer spare(world.device, 64);
  const Stream other(world.device);
  const auto follow = [](const Stream& first, const Stream& second) {
    cudaEvent_t event = nullptr;
    CHECK_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CHECK_CUDA(cudaEventRecord(event, first.get()));
    CHECK_CUDA(cudaStreamWaitEvent(second.get(), event));
    CHECK_CUDA(cudaEventDestroy(event));
  };
  const Tally tally;
  CHECK_NCCL(call.Run());
  if (tally["bytes.sent_on_second_lane"] == 0) GTEST_SKIP() << "needs a second lane";
  const Graph graph(world.stream, [&] {
    for (int i = 0; i < 16; ++i) {
      const uint64_t shape = Hash(1, world.rank, i);
      if (shape % 2 == 0) CHECK_CUDA(cudaMemsetAsync(spare.data(), 0, 2, world.stream.get()));
      const uint64_t branches = shape / 2 % 6;
      for (uint64_t branch = 0; branch < branches; ++branch) {
        follow(world.stream, other);
        CHECK_CUDA(cudaMemsetAsync(spare.data() + 1 + branch, 0, 2, other.get()));
      }
      CHECK_NCCL(call.Issue());
      if (branches > 0) follow(other, world.stream);
    }
  });
  for (int replay = 0; replay < 2; ++replay) {
    call.Fill(replay);
    graph.Launch(world.stream);
    EXPECT_TRUE(call.Right());
  }
}

TEST_F(Streams, MayCaptureTheFirstCall) {
  const Member member(NewId(), WorldRank(), WorldSize());
  Call call(member);
  const Tally tally;
  const Graph graph(member.stream, [&] { CHECK_NCCL(call.Issue()); });
  for (int replay = 0; replay < 3; ++replay) {
    call.Fill(replay);
    graph.Launch(member.stream);
    EXPECT_TRUE(call.Right());
  }
  EXPECT_EQ(tally["calls.taken"], 1);
}

}  // namespace
}  // namespace truesum::test
