// Stream order and CUDA graphs, which only a GPU has.

#include <deque>

#include "tests/nccl/graph.h"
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

// The input is right only once a slow copy on `slow` has run, and the sum is on the other stream.
TEST_F(Streams, OfAGroupAreJoined) {
  Member& world = World();
  const Stream slow(world.device);
  const GuardedBuffer message(world.device, 16);
  const auto ring = [&] {
    CHECK_NCCL(ncclSend(message.data(), 8, ncclBfloat16, (world.rank + 1) % world.size, world.comm,
                        slow.get()));
    CHECK_NCCL(ncclRecv(message.data() + 8, 8, ncclBfloat16,
                        (world.rank + world.size - 1) % world.size, world.comm, slow.get()));
  };
  const Call second(world, {kAllReduce, 8});
  const std::function<void()> companions[] = {ring, ring,
                                              [&] { CHECK_NCCL(second.Issue(slow.get())); }};
  for (const auto& companion : companions) {
    const Call sum(world);
    const size_t bytes = Spec().count * sizeof(uint16_t);
    const GuardedBuffer saved(world.device, Spec().count);
    saved.Write(sum.data().Input(world.rank, saved.size()));
    CHECK_CUDA(cudaMemsetAsync(sum.send(), 0, bytes, slow.get()));
    slow.Synchronize();
    slow.Delay(100);
    CHECK_CUDA(cudaMemcpyAsync(sum.send(), saved.data(), bytes, cudaMemcpyDefault, slow.get()));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(sum.Issue());
    companion();
    CHECK_NCCL(ncclGroupEnd());
    // What follows the group on either stream sees its results.
    CHECK_CUDA(cudaMemcpyAsync(saved.data(), sum.recv(), bytes, cudaMemcpyDefault, slow.get()));
    slow.Synchronize();
    EXPECT_TRUE(sum.Right());
    EXPECT_TRUE(SameBits(saved.Read(), sum.Result()));
  }
}

TEST_F(Streams, OfOneThreadGiveTheRightSumWithoutBlocking) {
  ncclConfig_t config = NonBlocking();
  const Member member(NewId(), WorldRank(), WorldSize(), &config);
  const Call sum(member);
  const GuardedBuffer saved(member.device, Spec().count);
  saved.Write(sum.data().Input(member.rank, saved.size()));
  CHECK_CUDA(cudaMemsetAsync(sum.send(), 0, 2 * saved.size(), cudaStreamPerThread));
  CHECK_CUDA(
      cudaLaunchHostFunc(cudaStreamPerThread, [](void*) { SleepMilliseconds(100); }, nullptr));
  CHECK_CUDA(cudaMemcpyAsync(sum.send(), saved.data(), 2 * saved.size(), cudaMemcpyDefault,
                             cudaStreamPerThread));
  CHECK_NCCL(Settle(member.comm, sum.Issue(cudaStreamPerThread)));
  CHECK_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  EXPECT_TRUE(sum.Right());
}

TEST_F(Streams, WithASpoiltCaptureFailOneCallOnly) {
  const Member member(NewId(), WorldRank(), WorldSize());
  for (int round = 0; round < 2; ++round) {
    const Call call(member);
    CHECK_CUDA(cudaStreamBeginCapture(member.stream.get(), cudaStreamCaptureModeThreadLocal));
    EXPECT_NE(cudaStreamSynchronize(member.stream.get()), cudaSuccess);
    EXPECT_EQ(call.Issue(), ncclUnhandledCudaError);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(member.stream.get(), &graph), cudaErrorStreamCaptureInvalidated);
    cudaGetLastError();
    ExpectTakenAndRight(member);
  }
}

TEST_F(Streams, GiveGraphsThatUpdateEachOther) {
  const Member member(NewId(), WorldRank(), WorldSize());
  const GuardedBuffer floats(member.device, 64);
  const auto capture = [&](const Call& call) {
    return Graph(member.stream, [&] {
      CHECK_NCCL(ncclAllReduce(floats.data(), floats.data(), 8, ncclFloat32, ncclSum, member.comm,
                               member.stream.get()));
      CHECK_NCCL(call.Issue());
    });
  };
  const Call calls[] = {Call(member, {}, 1), Call(member, {}, 2)};
  const Graph first = capture(calls[0]);
  const Graph second = capture(calls[1]);
  ASSERT_EQ(first.UpdateFrom(second), cudaSuccess);
  first.Launch(member.stream);
  EXPECT_TRUE(calls[1].Right());
  EXPECT_TRUE(calls[0].Untouched());
}

TEST_F(Streams, KeepTheirGraphsWorkingAcrossSuspension) {
  if (IF_PRESENT(ncclCommSuspend) == nullptr) GTEST_SKIP() << "needs NCCL 2.29";
  const Member member(NewId(), WorldRank(), WorldSize());
  Call call(member, {kAllReduce, 4 << 20});
  CHECK_NCCL(call.Run());
  const Graph graph(member.stream, [&] { CHECK_NCCL(call.Issue()); });
  CHECK_NCCL(IF_PRESENT(ncclCommSuspend)(member.comm, NCCL_SUSPEND_MEM));
  CHECK_NCCL(IF_PRESENT(ncclCommResume)(member.comm));
  call.Fill(2);
  graph.Launch(member.stream);
  EXPECT_TRUE(call.Right());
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
