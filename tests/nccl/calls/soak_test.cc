// TEST_SOAK_CALLS mixed calls, a million by default, with random delays on each rank. Every result
// is compared where it lies, so nothing makes the ranks wait for their streams.

#include <cstring>
#include <optional>
#include <random>
#include <thread>

#include "tests/nccl/calls/soak_check.h"
#include "tests/nccl/typed.h"
#include "tests/nccl/world.h"

namespace truesum::test {
namespace {

class Soak : public WorldTest {
 protected:
  void SetUp() override {
    WorldTest::SetUp();
    if (IsSkipped()) return;
    totals_.emplace(World().device, sizeof(SoakTotals) / 2);
    totals_->Write(Elements(totals_->size(), 0));
  }

  static int64_t Calls() {
    const std::string setting = Environment("TEST_SOAK_CALLS");
    return setting.empty() ? 1000000 : std::stoll(setting);
  }

  // Now and then this also holds up the stream or the host.
  void Check(void* result, const void* expected, size_t bytes, cudaStream_t stream) {
    const unsigned delay = own_() % 500 == 0 ? own_() % 200 : 0;
    const SoakCheck check = {result,  expected, bytes,
                             kPoison, delay,    reinterpret_cast<SoakTotals*>(totals_->data())};
    if (OnDouble()) {
      CheckOnHost(check);
    } else {
      CHECK_CUDA(CheckOnGpu(check, stream));
    }
    bytes_ += bytes;
    if (own_() % 5000 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own_() % 2000));
  }

  // The streams must be idle.
  void ExpectAllRight(const Tally& tally, int64_t calls = Calls()) {
    SoakTotals seen{};
    std::memcpy(&seen, totals_->Read().data(), sizeof(seen));
    EXPECT_EQ(seen.wrong, 0U);
    EXPECT_EQ(seen.checked, bytes_);
    EXPECT_EQ(World().AsyncError(), ncclSuccess);
    EXPECT_EQ(tally["calls.taken"], calls);
  }

  std::mt19937_64 shared_{1};  // NOLINT(bugprone-random-generator-seed): all ranks draw alike.
  std::mt19937_64 own_{2 + static_cast<uint64_t>(WorldRank())};
  std::optional<GuardedBuffer> totals_;
  uint64_t bytes_ = 0;
};

// Mostly small, so that a million calls take seconds.
size_t RandomCount(std::mt19937_64& random, size_t pool) {
  const uint64_t draw = random() % 1000;
  const size_t limit = draw < 2 ? pool : draw < 50 ? pool / 16 : size_t{2} << (draw % 12);
  return 1 + random() % limit;
}

// Addends, with their sums and means.
struct Pool {
  explicit Pool(const Member& world)
      : input(world.device, size), sums(world.device, size), means(world.device, size) {
    // The prime period keeps the oracle's work small, and lines up with no tile.
    Elements pieces[3];
    for (const Pattern pattern : {Pattern::kNormal, Pattern::kGradients, Pattern::kTies,
                                  Pattern::kCancellation, Pattern::kRandomBits}) {
      const Data data{pattern, world.size, 11};
      const size_t count = pattern == Pattern::kNormal ? 49521 : 4000;
      const Elements parts[] = {data.Input(world.rank, count),
                                data.Expected(Reduction::kSum, count),
                                data.Expected(Reduction::kAvg, count)};
      for (int i = 0; i < 3; ++i)
        pieces[i].insert(pieces[i].end(), parts[i].begin(), parts[i].end());
    }
    const GuardedBuffer* filled[] = {&input, &sums, &means};
    for (int i = 0; i < 3; ++i) {
      Elements all(size);
      for (size_t j = 0; j < size; ++j) all[j] = pieces[i][j % pieces[i].size()];
      filled[i]->Write(all);
    }
  }

  const size_t size = OnDouble() ? 1 << 18 : 1 << 22;
  const GuardedBuffer input;
  const GuardedBuffer sums;
  const GuardedBuffer means;
};

void Copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  if (OnDouble()) {
    std::memcpy(to, from, bytes);
  } else {
    CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  }
}

// Each call reduces a random stretch of a fixed pool, on either of two streams.
TEST_F(Soak, EveryResultIsRight) {
  Member& world = World();
  const int64_t calls = Calls();
  const Pool pool(world);
  const Stream streams[] = {Stream(world.device), Stream(world.device)};
  const GuardedBuffer outputs[] = {{world.device, pool.size + 8}, {world.device, pool.size + 8}};

  const Tally tally;
  size_t lane = 0;
  for (int64_t taken = 0; taken < calls;) {
    const uint64_t kind = shared_() % 401;  // 0 is a broadcast, which NCCL runs.
    const bool scatter = kind != 0 && kind % 2 == 0;
    const bool mean = kind % 4 >= 2;
    const size_t parts = scatter ? world.size : 1;
    const size_t count = std::max<size_t>(RandomCount(shared_, pool.size) / parts, 1);
    const size_t first = shared_() % (pool.size - count * parts + 1);
    if (own_() % 16 == 0) lane = 1 - lane;

    const cudaStream_t stream = streams[lane].get();
    uint16_t* result = outputs[lane].data() + own_() % 8;
    const uint16_t* expected =
        (mean ? pool.means : pool.sums).data() + first + (scatter ? count * world.rank : 0);
    if (kind == 0) {
      CHECK_NCCL(ncclBroadcast(expected, result, count, ncclBfloat16, 0, world.comm, stream));
    } else {
      CHECK_NCCL((scatter ? ncclReduceScatter : ncclAllReduce)(
          pool.input.data() + first, result, count, ncclBfloat16, mean ? ncclAvg : ncclSum,
          world.comm, stream));
      ++taken;
    }
    Check(result, expected, count * sizeof *result, stream);
  }
  for (const Stream& stream : streams) stream.Synchronize();

  ExpectAllRight(tally);
  for (const GuardedBuffer& output : outputs) {
    EXPECT_TRUE(SameBits(output.Read(), Elements(output.size(), kPoison))) << "a stray write";
  }
}

// Peers read these inputs where they lie, and each is overwritten as soon as its call has ended.
TEST_F(Soak, EveryResultOnWindowsIsRight) {
  if (OnNetworkRoute() || OnHostRoute()) GTEST_SKIP() << "needs the peer route";
  if (IF_PRESENT(ncclGetPeerDevicePointer) == nullptr) GTEST_SKIP() << "needs NCCL 2.29";
  if (Environment("TEST_APART") == "1") GTEST_SKIP() << "NCCL must see one node";
  const Member& world = World();
  const Pool pool(world);
  const size_t most = pool.size / 4;
  const size_t bytes = 2 * most * sizeof(uint16_t);
  const std::shared_ptr<void> memory = NcclMemory(bytes);
  ncclWindow_t window = nullptr;
  CHECK_NCCL(
      ncclCommWindowRegister(world.comm, memory.get(), bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
  auto* input = static_cast<uint16_t*>(memory.get());
  const cudaStream_t stream = world.stream.get();

  const Tally tally;
  const int64_t calls = Calls() / 20;
  for (int64_t left = calls; left > 0; --left) {
    const bool scatter = shared_() % 3 == 0;
    const size_t parts = scatter ? world.size : 1;
    const size_t grain = shared_() % 4 == 0 ? 1 : 1024;
    const size_t limit = most >> shared_() % 3;
    const size_t count = (1 + shared_() % (limit / parts / grain)) * grain;
    const size_t first = shared_() % (pool.size - count * parts + 1);
    const size_t own = scatter ? count * world.rank : 0;
    uint16_t* result = input + (shared_() % 2 == 0 ? own : most);
    Copy(input, pool.input.data() + first, count * parts * sizeof *input, stream);
    CHECK_NCCL((scatter ? ncclReduceScatter : ncclAllReduce)(input, result, count, ncclBfloat16,
                                                             ncclSum, world.comm, stream));
    Check(result, pool.sums.data() + first + own, count * sizeof *result, stream);
  }
  world.stream.Synchronize();
  ExpectAllRight(tally, calls);
  EXPECT_GT(tally["calls.direct"], 0);
  CHECK_NCCL(ncclCommWindowDeregister(world.comm, window));
}

// Calls of every type, collective and op are checked against the oracle once, and then repeated in
// a random order.
TEST_F(Soak, EveryResultOfEveryTypeIsRight) {
  const Member& world = World();
  struct Known {
    TypedCall call;
    size_t bytes;
    std::shared_ptr<void> expected;
  };
  std::vector<Known> known;
  for (int step = 0; step < (OnDouble() ? 1 : 4) * kTypedKinds; ++step) {
    const size_t most_bytes = step % 23 == 0 ? 4 << 20 : step % 7 == 0 ? 512 << 10 : 16 << 10;
    TypedSpec spec = MixedTypedSpec(step, world.size, OnDouble() ? most_bytes / 16 : most_bytes);
    spec.in_place = false;
    if (step % 2 == 0) {
      spec.offset = 0;
      spec.count = (spec.count + 127) / 128 * 128;
    }
    TypedCall call = Completed(world, spec);
    ASSERT_TRUE(call.Right());
    const size_t bytes = call.recv() != nullptr ? spec.count * kFloatTypes[spec.type].bytes : 0;
    const std::shared_ptr<void> expected = Allocate(world.device, bytes + 1);
    Copy(expected.get(), call.recv(), bytes, world.stream.get());
    known.push_back({std::move(call), bytes, expected});
  }

  const Tally tally;
  for (int64_t left = Calls(); left > 0; --left) {
    Known& next = known[shared_() % known.size()];
    CHECK_NCCL(Issue(world, next.call));
    Check(next.call.recv(), next.expected.get(), next.bytes, world.stream.get());
  }
  world.stream.Synchronize();
  ExpectAllRight(tally);
}

}  // namespace
}  // namespace truesum::test
