// What an all-reduce that waits for a peer does to the program's other kernels.

#include "tests/kernels/algorithms/neighbour.h"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "nccl.h"
#include "tests/kernels/algorithms/ranks.h"

#define NCCL(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace truesum::test {
namespace {

constexpr Shape kShape = {Collective::kAllReduce, 2, 32 << 10};
constexpr int kDefaultBlocks = 32;

class AWaitingSum : public testing::TestWithParam<Neighbour::Kind> {
 protected:
  void SetUp() override {
    if (GpuCount() == 0) GTEST_SKIP() << "needs a GPU";
    CHECK_CUDA(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, 0));
  }

  // Returns the neighbour's time between start(0) and start(1), over its time alone.
  template <class Start>
  static double Slowdown(const char* who, Start start) {
    const Neighbour neighbour(GetParam());
    const double alone = neighbour.Milliseconds();
    start(0);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const double beside = neighbour.Milliseconds();
    start(1);
    CHECK_CUDA(cudaDeviceSynchronize());
    std::cout << who << " slows the neighbour from " << alone << " to " << beside << " ms\n";
    return beside / alone;
  }

  double OurSlowdown() const {
    const Sample sum(0, Kernel::kOneShot, kShape, Pattern::kNormal);
    Ranks ranks(0, kShape.ranks, std::min(kDefaultBlocks, multiprocessors_ / 4));
    const double slowdown = Slowdown("truesum", [&](int rank) { ranks.Start(rank, sum); });
    EXPECT_TRUE(sum.IsRight());
    return slowdown;
  }

  int multiprocessors_ = 0;
};

TEST_P(AWaitingSum, CostsItsNeighbourAtMostEightMultiprocessors) {
  EXPECT_LE(OurSlowdown(), multiprocessors_ / (multiprocessors_ - 8.0));
}

TEST_P(AWaitingSum, SlowsItsNeighbourNoMoreThanNcclDoes) {
  void* nccl = dlopen("libnccl.so.2", RTLD_NOW);
  int version = 0;
  if (nccl != nullptr) NCCL(nccl, ncclGetVersion)(&version);
  if (version < NCCL_VERSION(2, 30, 0)) GTEST_SKIP() << "two ranks on one GPU need NCCL 2.30";
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
  const int devices[2] = {};
  ncclComm_t comms[2];
  ASSERT_EQ(NCCL(nccl, ncclCommInitAll)(comms, 2, devices), ncclSuccess);
  cudaStream_t streams[2];
  for (cudaStream_t& stream : streams)
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const Sample sum(0, Kernel::kOneShot, kShape, Pattern::kNormal);
  const auto start = [&](int rank) {
    EXPECT_EQ(
        NCCL(nccl, ncclAllReduce)(sum.reduction.peer_inputs[rank], sum.reduction.peer_outputs[rank],
                                  kShape.count, ncclBfloat16, ncclSum, comms[rank], streams[rank]),
        ncclSuccess);
  };
  // NCCL connects the ranks in their first call, so one thread must make that in a group.
  NCCL(nccl, ncclGroupStart)();
  for (const int rank : {0, 1}) start(rank);
  ASSERT_EQ(NCCL(nccl, ncclGroupEnd)(), ncclSuccess);
  CHECK_CUDA(cudaDeviceSynchronize());

  const double theirs = Slowdown("NCCL", start);
  for (ncclComm_t comm : comms) NCCL(nccl, ncclCommDestroy)(comm);
  for (cudaStream_t stream : streams) CHECK_CUDA(cudaStreamDestroy(stream));
  constexpr double kNoise = 0.01;
  EXPECT_LE(OurSlowdown(), theirs + kNoise);
}

// A successor that started could take the multiprocessors that the awaited peer needs.
TEST(AWaitingSumOnAGpu, KeepsTheStreamsNextKernelFromStarting) {
  int major = 0;
  if (GpuCount() > 0)
    CHECK_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  if (major < 9) GTEST_SKIP() << "needs a GPU from sm_90 on";
  uint32_t* started = nullptr;
  CHECK_CUDA(cudaMallocHost(&started, sizeof *started));
  const std::shared_ptr<void> owner(started, cudaFreeHost);
  LaunchEagerSuccessor(nullptr, started);  // Loading it would wait for a running sum.
  Ranks ranks(0, 3, /*blocks=*/16);
  for (int kernel = 0; kernel < kPeerKernelCount; ++kernel) {
    const Sample sum(0, static_cast<Kernel>(kernel), {Collective::kAllReduce, 3, 3 << 13},
                     Pattern::kNormal);
    *started = 0;
    ranks.Start(0, sum);
    LaunchEagerSuccessor(ranks.stream(0), started);
    ranks.Start(1, sum);
    ASSERT_TRUE(ranks.ReportsWaiting(0, 2));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(__atomic_load_n(started, __ATOMIC_RELAXED), 0U) << "kernel " << kernel;
    ranks.Start(2, sum);
    ranks.Finish();
    EXPECT_EQ(*started, 1U);
    EXPECT_TRUE(sum.IsRight());
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, AWaitingSum,
                         testing::Values(Neighbour::kWholeMultiprocessors,
                                         Neighbour::kMemoryBound));

}  // namespace
}  // namespace truesum::test
