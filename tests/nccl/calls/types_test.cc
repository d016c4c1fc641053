// Every type, ncclReduce and pre-multiplied sums, on whichever route the ranks take.

#include "tests/nccl/graph.h"
#include "tests/nccl/typed.h"
#include "tests/nccl/world.h"

namespace truesum::test {
namespace {

class Types : public WorldTest {
 protected:
  static TypedSpec Mixed(int step) {
    TypedSpec spec = ForMode(MixedTypedSpec(step, WorldSize(), 256 << 10));
    spec.offset = spec.offset * (WorldRank() + 1) % 16;
    return spec;
  }
};

TEST_F(Types, AreAllTakenAndRight) {
  World();
  const Tally tally;
  for (int step = 0; step < 2 * kTypedKinds; ++step)
    EXPECT_TRUE(Completed(World(), Mixed(step)).Right());
  EXPECT_EQ(tally["calls.taken"], 2 * kTypedKinds);
  EXPECT_EQ(tally["calls.reduce"], 2 * kTypedKinds / 3);
  EXPECT_EQ(tally["calls.fp8_e4m3"], 2 * kTypedKinds / kFloatTypeCount);
}

// Each op is destroyed before the group ends, and the next one gets its handle.
TEST_F(Types, KeepTheirOwnScalarsInOneGroup) {
  std::vector<TypedCall> calls;
  for (int step = 25; step < kTypedKinds; ++step) calls.push_back(Prepare(World(), Mixed(step)));
  CHECK_NCCL(ncclGroupStart());
  for (TypedCall& call : calls) CHECK_NCCL(Issue(World(), call));
  CHECK_NCCL(ncclGroupEnd());
  World().stream.Synchronize();
  for (const TypedCall& call : calls) EXPECT_TRUE(call.Right());
}

TEST_F(Types, ReadADeviceScalarEachTimeAndAHostScalarOnce) {
  Member& world = World();
  const GuardedBuffer on_device(world.device, 1);
  ncclRedOp_t op = ncclSum;
  CHECK_NCCL(
      ncclRedOpCreatePreMulSum(&op, on_device.data(), ncclBfloat16, ncclScalarDevice, world.comm));
  for (const uint64_t seed : {1, 7, 3}) {
    TypedCall call = Prepare(
        world, ForMode({kBf16, kScattered, kScaledSum, 300 * seed * seed, 0, false, 0, seed}));
    on_device.Write({*static_cast<uint16_t*>(call.scalar())});
    CHECK_NCCL(IssueWith(world, call, op));
    world.stream.Synchronize();
    EXPECT_TRUE(call.Right());
  }
  CHECK_NCCL(ncclRedOpDestroy(op, world.comm));

  TypedCall call = Prepare(world, ForMode({kBf16, kToAll, kScaledSum}));
  CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, call.scalar(), ncclBfloat16, ncclScalarHostImmediate,
                                      world.comm));
  memset(call.scalar(), 0, sizeof(uint16_t));
  CHECK_NCCL(IssueWith(world, call, op));
  world.stream.Synchronize();
  EXPECT_TRUE(call.Right());
  CHECK_NCCL(ncclRedOpDestroy(op, world.comm));
}

// The op is gone before the first replay, but the scalar's memory is not.
TEST_F(Types, ReadADeviceScalarAtEachReplayOfAGraph) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  Member& world = World();
  const GuardedBuffer on_device(world.device, 1);
  for (const size_t count : {100, 300'000}) {
    TypedSpec spec = ForMode({kBf16, kToAll, kScaledSum, count});
    const auto memory = Allocate(world.device, TypedCall::BytesFor(spec, world.size));
    const auto fill = [&] { return TypedCall(spec, world.rank, world.size, world.device, memory); };
    const TypedCall captured = fill();
    ncclRedOp_t op = ncclSum;
    CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, on_device.data(), ncclBfloat16, ncclScalarDevice,
                                        world.comm));
    const Graph graph(world.stream, [&] { CHECK_NCCL(IssueWith(world, captured, op)); });
    CHECK_NCCL(ncclRedOpDestroy(op, world.comm));
    for (spec.seed = 0; spec.seed < 6; ++spec.seed) {
      TypedCall call = fill();
      on_device.Write({*static_cast<uint16_t*>(call.scalar())});
      graph.Launch(world.stream);
      world.stream.Synchronize();
      EXPECT_TRUE(call.Right());
    }
  }
}

TEST_F(Types, RefuseADeviceScalarInsideTheOutput) {
  Member& world = World();
  const TypedCall call = Prepare(world, {kBf16, kToAll, kScaledSum, 100});
  ncclRedOp_t op = ncclSum;
  CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, call.recv() + 99 * sizeof(uint16_t), ncclBfloat16,
                                      ncclScalarDevice, world.comm));
  EXPECT_EQ(IssueWith(world, call, op), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(world.comm), HasSubstr("inside recv"));
  CHECK_NCCL(ncclRedOpDestroy(op, world.comm));
  ExpectTakenAndRight(world);
}

TEST_F(Types, GetNcclsOwnErrorForABadRootOrOp) {
  Member& world = World();
  const Tally tally;
  const auto is_nccls = [&](ncclResult_t result) {
    EXPECT_EQ(result, ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(world.comm), Not(HasSubstr("truesum")));
  };
  for (const int root : {-1, world.size})
    is_nccls(IssueWith(world, Prepare(world, {kBf16, kToRoot, kPlainSum, 8, root}), ncclSum));
  float scalar = 1;
  ncclRedOp_t op = ncclSum;
  CHECK_NCCL(
      ncclRedOpCreatePreMulSum(&op, &scalar, ncclFloat32, ncclScalarHostImmediate, world.comm));
  is_nccls(IssueWith(world, Prepare(world, {}), op));
  CHECK_NCCL(ncclRedOpDestroy(op, world.comm));
  is_nccls(IssueWith(world, Prepare(world, {kFp32}), op));
  EXPECT_EQ(tally["calls.taken"], 0);
  ExpectTakenAndRight(world);
}

}  // namespace
}  // namespace truesum::test
