// ncclGroupStart and ncclGroupEnd around calls that truesum takes.

#include <deque>
#include <thread>

#include "tests/nccl/world.h"

namespace truesum::test {
namespace {

class Groups : public WorldTest {
 protected:
  void SetUp() override {
    WorldTest::SetUp();
    if (!IsSkipped()) World();
  }

  const Tally tally_;
};

// Each rank sends to the next and receives from the one before.
class Ring {
 public:
  Ring(const Member& member, uint64_t seed)
      : member_(member),
        data_{Pattern::kRandomBits, member.size, seed},
        sent_(member.device, kCount),
        received_(member.device, kCount) {
    sent_.Write(data_.Input(member.rank, kCount));
  }

  void Send() const {
    CHECK_NCCL(ncclSend(sent_.data(), kCount, ncclBfloat16, (member_.rank + 1) % member_.size,
                        member_.comm, member_.stream.get()));
  }
  void Receive() const {
    CHECK_NCCL(ncclRecv(received_.data(), kCount, ncclBfloat16, Before(), member_.comm,
                        member_.stream.get()));
  }
  testing::AssertionResult Right() const {
    member_.stream.Synchronize();
    return SameBits(received_.Read(), data_.Input(Before(), kCount));
  }

 private:
  // As many as a default Call has, so that a message that goes astray still fits.
  static constexpr size_t kCount = Spec().count;

  int Before() const { return (member_.rank + member_.size - 1) % member_.size; }

  const Member& member_;
  Data data_;
  GuardedBuffer sent_;
  GuardedBuffer received_;
};

TEST_F(Groups, RunNothingBeforeTheOutermostEnd) {
  if (WorldSize() == 1 && !OnDouble()) GTEST_SKIP() << "NCCL itself does not defer a single rank";
  const Call outer(World());
  const Call inner(World(), {kReduceScatter});
  CHECK_NCCL(ncclGroupStart());
  EXPECT_EQ(outer.Issue(), ncclSuccess);
  CHECK_NCCL(ncclGroupStart());
  EXPECT_EQ(inner.Issue(), ncclSuccess);
  CHECK_NCCL(ncclGroupEnd());
  EXPECT_TRUE(outer.Untouched());
  EXPECT_TRUE(inner.Untouched());
  CHECK_NCCL(ncclGroupEnd());
  EXPECT_TRUE(outer.Right());
  EXPECT_TRUE(inner.Right());
  EXPECT_EQ(tally_["calls.taken"], 2);
}

TEST_F(Groups, MixTakenAndForwardedCallsOnSeveralStreams) {
  Member& world = World();
  const Stream other(world.device);
  std::deque<Call> calls;
  for (const Spec& spec : MixedSpecs()) calls.emplace_back(world, spec);
  const Data data{Pattern::kRandomBits, world.size, 9};
  const GuardedBuffer shared(world.device, 500);
  shared.Write(data.Input(world.rank, 500));
  CHECK_NCCL(ncclGroupStart());
  for (size_t i = 0; i < calls.size(); ++i) {
    EXPECT_EQ(calls[i].Issue(i % 2 == 0 ? world.stream.get() : other.get()), ncclSuccess);
    if (i != 1) continue;
    EXPECT_EQ(
        ncclBroadcast(shared.data(), shared.data(), 500, ncclBfloat16, 0, world.comm, other.get()),
        ncclSuccess);
  }
  CHECK_NCCL(ncclGroupEnd());
  other.Synchronize();
  for (const Call& call : calls) EXPECT_TRUE(call.Right());
  EXPECT_TRUE(SameBits(shared.Read(), data.Input(0, 500)));
  EXPECT_EQ(tally_["calls.taken"], 4);
}

TEST_F(Groups, LeaveTheProgramsOwnSendsAlone) {
  const Ring first(World(), 1);
  const Ring second(World(), 2);
  const Call call(World());
  // NCCL lets ranks place sends and receives anywhere among a group's collectives.
  const bool early = WorldRank() % 2 == 0;
  CHECK_NCCL(ncclGroupStart());
  first.Send();
  if (early) first.Receive();
  EXPECT_EQ(call.Issue(), ncclSuccess);
  if (!early) first.Receive();
  second.Receive();
  second.Send();
  CHECK_NCCL(ncclGroupEnd());
  EXPECT_TRUE(call.Right());
  EXPECT_TRUE(first.Right());
  EXPECT_TRUE(second.Right());
  EXPECT_EQ(tally_["calls.taken"], 1);
}

TEST_F(Groups, MayHoldASendThatThePeerReceivesAfterItsReduction) {
  if (WorldSize() == 1) GTEST_SKIP() << "needs 2 ranks";
  const Ring ring(World(), 3);
  const Call call(World());
  if (WorldRank() == 0) CHECK_NCCL(ncclGroupStart());
  if (WorldRank() == 0) ring.Send();
  EXPECT_EQ(call.Issue(), ncclSuccess);
  if (WorldRank() == 0) CHECK_NCCL(ncclGroupEnd());
  if (WorldRank() == 1) {
    ring.Receive();
    EXPECT_TRUE(ring.Right());
  }
  EXPECT_TRUE(call.Right());
}

TEST_F(Groups, FinishASumOnItsStreamIfOnlyAnotherCommunicatorIsPolled) {
  if (WorldSize() == 1) GTEST_SKIP() << "needs 2 ranks";
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  ncclConfig_t config = NonBlocking();
  const Member other(NewId(), WorldRank(), WorldSize(), &config);
  Call call(World());
  // The first round connects the ranks.
  for (const int round : {0, 1}) {
    const Ring ring(other, round);
    call.Fill(round);
    const bool together = round == 1 && WorldRank() == 0;
    CHECK_NCCL(ncclGroupStart());
    if (together) CHECK_NCCL(call.Issue());
    ring.Send();
    ring.Receive();
    CHECK_NCCL(Settle(other.comm, ncclGroupEnd()));
    EXPECT_TRUE(ring.Right());
    if (!together) SleepMilliseconds(200);
    if (!together) CHECK_NCCL(call.Issue());
    EXPECT_TRUE(call.Right());
  }
}

TEST_F(Groups, MayHoldASendThatThePeerReceivesBeforeItsFirstReduction) {
  if (WorldSize() == 1) GTEST_SKIP() << "needs 2 ranks";
  const Member member(NewId(), WorldRank(), WorldSize());
  // Once the ranks have met, the same holds for later groups. The double has no streams for that.
  for (int round = 0; round < (OnNetworkRoute() && OnDouble() ? 1 : 2); ++round) {
    const Ring ring(member, 4 + round);
    const Call call(member);
    if (WorldRank() == 1) {
      ring.Receive();
      EXPECT_TRUE(ring.Right());
    }
    CHECK_NCCL(ncclGroupStart());
    EXPECT_EQ(call.Issue(), ncclSuccess);
    if (WorldRank() == 0) ring.Send();
    CHECK_NCCL(ncclGroupEnd());
    EXPECT_TRUE(call.Right());
  }
}

TEST_F(Groups, SurviveAnErrorThatNcclForgives) {
  Member& world = World();
  const auto fail_in_a_group = [&](auto start, auto register_window, auto end, const Call* call) {
    ncclWindow_t window = nullptr;
    CHECK_NCCL(start());
    const ncclResult_t registered =
        register_window(world.comm, nullptr, 4096, &window, NCCL_WIN_COLL_SYMMETRIC);
    if (call != nullptr) CHECK_NCCL(call->Issue());
    return std::pair(registered, end());
  };
  int version = 0;
  CHECK_NCCL(ncclGetVersion(&version));
  if (version < NCCL_VERSION(2, 29, 0)) GTEST_SKIP() << "needs NCCL 2.29, which checks the pointer";
  const auto plain =
      fail_in_a_group(pncclGroupStart, pncclCommWindowRegister, pncclGroupEnd, nullptr);
  ASSERT_EQ(plain, std::pair(ncclInvalidArgument, ncclSuccess));
  const Call call(world);
  EXPECT_EQ(fail_in_a_group(ncclGroupStart, ncclCommWindowRegister, ncclGroupEnd, &call), plain);
  EXPECT_TRUE(call.Right());
}

TEST_F(Groups, AreDroppedWholeByAnError) {
  if (WorldSize() == 1 && !OnDouble()) GTEST_SKIP() << "NCCL itself does not defer a single rank";
  Member& world = World();
  const Call taken(world);
  const Call forwarded(world, {kAllReduce, 100, ncclMax});
  for (const bool nccl_objects : {true, false}) {
    CHECK_NCCL(ncclGroupStart());
    EXPECT_EQ(taken.Issue(), ncclSuccess);
    EXPECT_EQ(forwarded.Issue(), ncclSuccess);
    CHECK_NCCL(ncclGroupStart());
    EXPECT_EQ(nccl_objects ? ncclBroadcast(taken.send(), taken.send(), 1, ncclInt8, world.size,
                                           world.comm, world.stream.get())
                           : ncclAllReduce(nullptr, taken.recv(), 1, ncclBfloat16, ncclSum,
                                           world.comm, world.stream.get()),
              ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_TRUE(taken.Untouched());
    EXPECT_TRUE(forwarded.Untouched());
  }
  EXPECT_EQ(tally_["calls.taken"], 0);
  ExpectTakenAndRight(world);
  EXPECT_TRUE(taken.Untouched());
}

TEST_F(Groups, GetNcclsEstimateAndLaunchNothingWhenSimulated) {
  if (WorldSize() == 1 && !OnDouble()) GTEST_SKIP() << "NCCL itself does not defer a single rank";
  const Call call(World());
  ncclSimInfo_t plain = NCCL_SIM_INFO_INITIALIZER;
  CHECK_NCCL(pncclGroupStart());
  CHECK_NCCL(pncclAllReduce(call.send(), call.recv(), Spec().count, ncclBfloat16, ncclSum,
                            World().comm, World().stream.get()));
  CHECK_NCCL(pncclGroupSimulateEnd(&plain));
  EXPECT_GT(plain.estimatedTime, 0);

  ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
  CHECK_NCCL(ncclGroupStart());
  EXPECT_EQ(call.Issue(), ncclSuccess);
  CHECK_NCCL(ncclGroupSimulateEnd(&estimate));
  EXPECT_EQ(estimate.estimatedTime, plain.estimatedTime);
  CHECK_NCCL(ncclGroupStart());
  CHECK_NCCL(ncclGroupEnd());
  EXPECT_TRUE(call.Untouched());
  EXPECT_EQ(tally_["calls.taken"], 0);
  ExpectTakenAndRight(World());
}

TEST_F(Groups, RefuseAnEndWithoutAStart) {
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  ExpectTakenAndRight(World());
}

TEST_F(Groups, BelongToTheirThread) {
  const Call call(World());
  CHECK_NCCL(ncclGroupStart());
  // The new thread has no current device, either.
  std::thread([&] { EXPECT_EQ(call.Issue(), ncclSuccess); }).join();
  EXPECT_TRUE(call.Right());
  CHECK_NCCL(ncclGroupEnd());
  EXPECT_EQ(tally_["calls.taken"], 1);
}

}  // namespace
}  // namespace truesum::test
