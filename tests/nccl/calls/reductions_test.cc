// Single calls: what truesum takes, what it leaves to NCCL, and what it refuses.

#include "tests/nccl/network/model.h"
#include "tests/nccl/world.h"

namespace truesum::test {
namespace {

class Reductions : public WorldTest {
 protected:
  // The all-reduce of buffers that are each full of one value.
  static void ExpectConstant(float mine, ncclRedOp_t op, float expected) {
    for (const size_t count : {1, 9, 70001}) {
      const GuardedBuffer buffer(World().device, count);
      buffer.Write(Elements(count, ToBf16(mine)));
      AllReduce(buffer, op);
      EXPECT_TRUE(SameBits(buffer.Read(), Elements(count, ToBf16(expected))));
    }
  }

  static void AllReduce(const GuardedBuffer& buffer, ncclRedOp_t op) {
    const Tally tally;
    CHECK_NCCL(ncclAllReduce(buffer.data(), buffer.data(), buffer.size(), ncclBfloat16, op,
                             World().comm, World().stream.get()));
    World().stream.Synchronize();
    EXPECT_EQ(tally["calls.taken"], 1);
  }

  static bool Exact() { return Environment("TRUESUM_MODE").empty(); }
};

void ExpectScatterOntoStart(const Member& member, const GuardedBuffer& buffer, size_t count) {
  const Data data{Pattern::kSmallIntegers, member.size, count};
  buffer.Write(data.Input(member.rank, count * member.size));
  CHECK_NCCL(
      Settle(member.comm, ncclReduceScatter(buffer.data(), buffer.data(), count, ncclBfloat16,
                                            ncclSum, member.comm, member.stream.get())));
  member.stream.Synchronize();
  EXPECT_TRUE(
      SameBits(buffer.Read(count, 0), data.Expected(Reduction::kSum, count, count * member.rank)))
      << count;
}

TEST_F(Reductions, TakeTheRouteOfTheTopology) {
  World();
  const Tally tally;
  ExpectTakenAndRight(World());
  EXPECT_EQ(tally["calls.all_reduce"], 2);
  EXPECT_EQ(tally["calls.reduce_scatter"], 2);
  EXPECT_EQ(WorldSize() == 1   ? tally["calls.copy"]
            : OnNetworkRoute() ? tally.OnNetworkRoute()
                               : tally.OnPeerRoute(),
            4);
  EXPECT_LE(Counter("bytes.scratch"), 64U << 20);
}

TEST_F(Reductions, AreRightOnEveryPattern) {
  for (const Pattern pattern : kPatterns) {
    for (const ncclRedOp_t op : {ncclSum, ncclAvg}) {
      for (const Collective collective : {kAllReduce, kReduceScatter}) {
        const Call call(World(), {collective, 2503, op, pattern});
        CHECK_NCCL(call.Run());
        EXPECT_TRUE(call.Right());
      }
    }
  }
}

TEST_F(Reductions, HandleTailsAndAnyAlignment) {
  for (const size_t count : {0, 1, 7, 8, 9, 255, 4099}) {
    for (const bool in_place : {false, true}) {
      for (const Collective collective : {kAllReduce, kReduceScatter}) {
        const size_t offset = (count + WorldRank()) % 8;
        const Call call(World(), {collective, count, ncclSum, Pattern::kTies, in_place, offset});
        CHECK_NCCL(call.Run());
        EXPECT_TRUE(call.Right());
      }
    }
  }
}

// Thresholds are powers of two, or lie between two of them. This also makes fp32 mode repeatable.
TEST_F(Reductions, GiveAPrefixTheSameBitsAtEveryCount) {
  const size_t largest = OnDouble() ? 1 << 18 : 1 << 25;
  const Data data{Pattern::kGradients, WorldSize(), 5};
  const size_t period = 4093;
  const Elements input = data.Input(WorldRank(), period);
  const GuardedBuffer first(World().device, period);
  first.Write(input);
  AllReduce(first, ncclAvg);
  const Elements result = first.Read();
  if (Exact()) {
    EXPECT_TRUE(SameBits(result, data.Expected(Reduction::kAvg, period)));
  }
  const auto repeat = [](const Elements& piece, size_t count) {
    Elements all;
    while (all.size() < count) all.insert(all.end(), piece.begin(), piece.end());
    all.resize(count);
    return all;
  };
  for (size_t power = 1 << 10; power <= largest; power *= power < (1 << 22) ? 2 : 8) {
    for (const size_t count : {power, power + 1}) {
      const GuardedBuffer buffer(World().device, count);
      buffer.Write(repeat(input, count));
      AllReduce(buffer, ncclAvg);
      EXPECT_TRUE(SameBits(buffer.Read(), repeat(result, count))) << count;
      EXPECT_TRUE(buffer.GuardsIntact()) << count;
    }
  }
  EXPECT_LE(Counter("bytes.scratch"), 64U << 20);
}

TEST_F(Reductions, ScatterThenGatherEqualsAllReduce) {
  const size_t slice = 30011;
  const Call whole(World(), {kAllReduce, slice * WorldSize(), ncclSum, Pattern::kCancellation});
  const Call part(World(), {kReduceScatter, slice, ncclSum, Pattern::kCancellation});
  const GuardedBuffer gathered(World().device, slice * WorldSize());
  CHECK_NCCL(part.Issue());
  CHECK_NCCL(ncclAllGather(part.recv(), gathered.data(), slice, ncclBfloat16, World().comm,
                           World().stream.get()));
  CHECK_NCCL(whole.Run());
  EXPECT_TRUE(whole.Right());
  EXPECT_TRUE(SameBits(gathered.Read(), whole.Result()));
}

TEST_F(Reductions, RoundOnceWhicheverRankHoldsTheLargeValue) {
  for (int holder = 0; holder < WorldSize(); ++holder) {
    ExpectConstant(WorldRank() == holder ? 256 : 1, ncclSum,
                   255.0F + static_cast<float>(WorldSize()));
  }
}

TEST_F(Reductions, HaveAnUnbiasedMean) { ExpectConstant(1, ncclAvg, 1); }

TEST_F(Reductions, KeepSmallValuesBetweenHugeOnes) {
  if (WorldSize() < 3 || !Exact()) GTEST_SKIP() << "needs 3 ranks and exact mode";
  const float mine = WorldRank() == 0 ? 0x1p100F : WorldRank() == 2 ? -0x1p100F : 1;
  ExpectConstant(mine, ncclSum, static_cast<float>(WorldSize() - 2));
}

TEST_F(Reductions, TakeNoValueForASentinel) {
  Elements every(1 << 16);
  Elements expected(every.size());
  for (size_t bits = 0; bits < every.size(); ++bits) {
    every[bits] = WorldRank() == WorldSize() - 1 ? bits : 0x8000;
    expected[bits] = IsNan(bits) ? kNanBits : bits;
  }
  const GuardedBuffer buffer(World().device, every.size());
  buffer.Write(every);
  AllReduce(buffer, ncclSum);
  EXPECT_TRUE(SameBits(buffer.Read(), expected));
  for (const uint16_t bits : {0x0000, 0x8000, 0xFFFF}) {
    buffer.Write(Elements(every.size(), bits));
    AllReduce(buffer, ncclSum);
    EXPECT_TRUE(SameBits(buffer.Read(), Elements(every.size(), IsNan(bits) ? kNanBits : bits)));
  }
}

TEST_F(Reductions, ReachPastThirtyTwoBitIndices) {
  if (OnDouble() || WorldSize() != 2) GTEST_SKIP() << "needs a GPU and 2 ranks";
  const size_t count = (size_t{1} << 31) + 9;
  const size_t tail = 4096;
  const auto memory = Allocate(World().device, count * 2);
  auto* elements = static_cast<uint16_t*>(memory.get());
  const Data data{Pattern::kNormal, WorldSize(), 3};
  Elements end = data.Input(WorldRank(), tail);
  CHECK_CUDA(cudaMemset(elements, 0, count * 2));
  CHECK_CUDA(cudaMemcpy(elements + count - tail, end.data(), tail * 2, cudaMemcpyDefault));
  CHECK_CUDA(cudaDeviceSynchronize());
  const Tally tally;
  CHECK_NCCL(
      ncclAllReduce(elements, elements, count, ncclBfloat16, ncclSum, World().comm, nullptr));
  CHECK_CUDA(cudaMemcpy(end.data(), elements + count - tail, tail * 2, cudaMemcpyDefault));
  EXPECT_TRUE(SameBits(end, data.Expected(Reduction::kSum, tail)));
  EXPECT_EQ(tally["bytes.taken"], static_cast<int64_t>(count * 2));
}

TEST_F(Reductions, OfOtherOpsAndTypesGetNcclsOwnResult) {
  World();
  const Tally tally;
  const size_t count = 64;
  const size_t elements = count * 4 * WorldSize();  // Room for 8-byte types.
  const GuardedBuffer input(World().device, elements);
  const GuardedBuffer through(World().device, elements);
  const GuardedBuffer past(World().device, elements);
  input.Write(Data{Pattern::kSmallIntegers, WorldSize(), 2}.Input(WorldRank(), elements));
  const auto compare = [&](auto wrapped, auto real, ncclDataType_t type, ncclRedOp_t op) {
    through.Poison();
    past.Poison();
    const cudaStream_t stream = World().stream.get();
    CHECK_NCCL(wrapped(input.data(), through.data(), count, type, op, World().comm, stream));
    CHECK_NCCL(real(input.data(), past.data(), count, type, op, World().comm, stream));
    World().stream.Synchronize();
    EXPECT_TRUE(SameBits(through.Read(), past.Read())) << "type " << type << ", op " << op;
    EXPECT_NE(through.Read(), Elements(elements, kPoison));
  };
  for (const ncclDataType_t type :
       {ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32,
        ncclFloat64, ncclBfloat16}) {
    for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg}) {
      const bool summed = type == ncclBfloat16 || type == ncclFloat16 || type == ncclFloat32;
      if (summed && (op == ncclSum || op == ncclAvg)) continue;
      compare(ncclAllReduce, pncclAllReduce, type, op);
      compare(ncclReduceScatter, pncclReduceScatter, type, op);
    }
  }
  EXPECT_EQ(tally["calls.taken"], 0);
}

TEST_F(Reductions, WithBadArgumentsNameTheCause) {
  Member& world = World();
  const GuardedBuffer buffer(world.device, 64 * world.size);
  uint16_t* data = buffer.data();
  const auto refusal = [&](auto function, void* send, void* recv, size_t count, int op = ncclSum) {
    EXPECT_EQ(function(send, recv, count, ncclBfloat16, static_cast<ncclRedOp_t>(op), world.comm,
                       world.stream.get()),
              ncclInvalidArgument);
    return std::string(ncclGetLastError(world.comm));
  };
  for (const auto function : {ncclAllReduce, ncclReduceScatter}) {
    EXPECT_THAT(refusal(function, nullptr, data, 8), AllOf(HasSubstr("send"), HasSubstr("null")));
    EXPECT_THAT(refusal(function, data, nullptr, 8), AllOf(HasSubstr("recv"), HasSubstr("null")));
    EXPECT_THAT(refusal(function, data, data + 1, 8), HasSubstr("overlap"));
    EXPECT_THAT(refusal(function, data, data, SIZE_MAX / 2 + 1), HasSubstr("count"));
    EXPECT_THAT(refusal(function, data, data, 8, 77), HasSubstr("operation"));
    EXPECT_EQ(function(data, data, 8, ncclBfloat16, ncclSum, nullptr, nullptr),
              ncclInvalidArgument);
  }
  EXPECT_TRUE(SameBits(buffer.Read(), Elements(buffer.size(), kPoison)));
  ExpectTakenAndRight(world);
}

// Programs often pass one pointer as both buffers, although only rank 0 is then in place.
TEST_F(Reductions, MayScatterOntoTheStartOfTheInput) {
  Member& world = World();
  for (const size_t count : {9, 4099, OnDouble() ? 100001 : 3000001}) {
    const GuardedBuffer buffer(world.device, count * world.size);
    ExpectScatterOntoStart(world, buffer, count);
  }
}

TEST_F(Reductions, WithAConfigAreTaken) {
  if (IF_PRESENT(ncclAllReduceConfig) == nullptr) GTEST_SKIP() << "needs NCCL 2.31";
  Member& world = World();
  const Tally tally;
  const fake_nccl::CollectiveConfig defaults;
  for (const auto* config : {&defaults, static_cast<decltype(&defaults)>(nullptr)}) {
    for (const Collective collective : {kAllReduce, kReduceScatter}) {
      const auto function = collective == kAllReduce ? IF_PRESENT(ncclAllReduceConfig)
                                                     : IF_PRESENT(ncclReduceScatterConfig);
      const Call call(world, {collective, 777, ncclAvg});
      CHECK_NCCL(function(call.send(), call.recv(), 777, ncclBfloat16, ncclAvg, world.comm,
                          world.stream.get(), config));
      EXPECT_TRUE(call.Right());
      const Call forwarded(world, {collective, 777, ncclMax});
      CHECK_NCCL(function(forwarded.send(), forwarded.recv(), 777, ncclBfloat16, ncclMax,
                          world.comm, world.stream.get(), config));
      EXPECT_FALSE(forwarded.Untouched());
    }
  }
  EXPECT_EQ(tally["calls.taken"], 4);
}

TEST_F(Reductions, OnSymmetricWindowsAreDirectUntilDeregistered) {
  if (OnNetworkRoute() || WorldSize() == 1) GTEST_SKIP() << "needs the peer route";
  if (IF_PRESENT(ncclGetPeerDevicePointer) == nullptr) GTEST_SKIP() << "needs NCCL 2.29";
  if (Environment("TEST_APART") == "1") GTEST_SKIP() << "NCCL must see one node";
  // Without blocking, NCCL writes a window's handle only after it has returned.
  ncclConfig_t config = NonBlocking();
  std::optional<Member> not_blocking;
  if (WorldSize() == 3) not_blocking.emplace(NewId(), WorldRank(), WorldSize(), &config);
  Member& world = not_blocking ? *not_blocking : World();
  const size_t count = OnDouble() ? 240 << 10 : 2400 << 10;
  const size_t bytes = 6 << 20;
  const std::shared_ptr<void> memory[] = {NcclMemory(bytes), NcclMemory(bytes)};
  ncclWindow_t windows[2] = {};
  const auto enroll = [&](int i) {
    return ncclCommWindowRegister(world.comm, memory[i].get(), bytes, &windows[i],
                                  NCCL_WIN_COLL_SYMMETRIC);
  };
  CHECK_NCCL(Settle(world.comm, enroll(0)));
  CHECK_NCCL(Settle(world.comm));
  CHECK_NCCL(ncclGroupStart());
  CHECK_NCCL(enroll(1));
  CHECK_NCCL(Settle(world.comm, ncclGroupEnd()));
  const auto run = [&](Collective collective, bool in_place) {
    const size_t out = collective == kAllReduce ? count : count / world.size;
    const size_t in = collective == kAllReduce ? count : out * world.size;
    const Call call(world, {collective, out, ncclAvg, Pattern::kNormal, in_place},
                    GuardedBuffer(memory[0], world.device, in),
                    GuardedBuffer(memory[1], world.device, out));
    CHECK_NCCL(call.Run());
    EXPECT_TRUE(call.Right());
  };
  const Tally tally;
  run(kAllReduce, false);
  run(kAllReduce, true);
  run(kReduceScatter, false);
  run(kReduceScatter, true);
  ExpectScatterOntoStart(world, GuardedBuffer(memory[0], world.device, count), count / world.size);
  EXPECT_EQ(tally["calls.direct"], OnHostRoute() ? 0 : 5);
  for (ncclWindow_t window : windows) CHECK_NCCL(ncclCommWindowDeregister(world.comm, window));
  run(kAllReduce, false);
  EXPECT_EQ(tally["calls.direct"], OnHostRoute() ? 0 : 5);
  EXPECT_EQ(tally["calls.taken"], 6);
}

TEST_F(Reductions, WorkOnMemoryThatCannotBeExported) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  Member& world = World();
  const size_t count = 300001;
  const size_t bytes = GuardedBuffer::BytesFor(count);
  const Call call(
      world, {kAllReduce, count},
      GuardedBuffer(Allocate(world.device, bytes, Allocator::kMemMap), world.device, count),
      GuardedBuffer(Allocate(world.device, bytes, Allocator::kMallocAsync), world.device, count));
  CHECK_NCCL(call.Run());
  EXPECT_TRUE(call.Right());
}

TEST_F(Reductions, SendTheBytesOfTheModel) {
  if (!OnNetworkRoute()) GTEST_SKIP() << "needs the network route";
  // Other cases may have made the messages of the shared communicator longer.
  ExpectTheBytesOfTheModel(Member(NewId(), WorldRank(), WorldSize()), Nodes(), 1 << 16);
}

}  // namespace
}  // namespace truesum::test
