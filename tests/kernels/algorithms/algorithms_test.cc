// Each algorithm on its own, without the plugin. These are the cases to run while editing a kernel.

#include <chrono>

#include "tests/kernels/algorithms/ranks.h"
#include "tests/kernels/device_test.h"

namespace truesum::test {
namespace {

constexpr Collective kCollectives[] = {Collective::kAllReduce, Collective::kReduceScatter};

class Algorithms : public DeviceTest {
 protected:
  // Runs every width and alignment. `largest` bounds a rank's input on the host; a GPU gets more.
  static void CheckSums(Kernel kernel, int64_t largest, PushMode push = PushMode::kStore,
                        bool reads_all = false) {
    if (device() != kHost)
      largest *= kernel == Kernel::kOneShot || kernel == Kernel::kTwoShot ? 32 : 8;
    for (const int size : {2, 3, 4, 8, 11}) {
      Ranks ranks(device(), size, /*blocks=*/3);
      for (const Collective collective : kCollectives) {
        if ((kernel == Kernel::kTwoShot || reads_all) && collective != Collective::kAllReduce)
          continue;
        const int64_t most = largest / Shape{collective, size, 0}.outputs_per_input() / 256 * 256;
        for (const auto& [count, offset] : {std::pair{most, 0},
                                            {std::min<int64_t>(most, 2048), 0},
                                            {most + 256, 1},
                                            {most + 77, 3},
                                            {5, 0}}) {
          // Only small integers have the same sum in any order of atomic additions.
          Pattern pattern = offset == 0 ? Pattern::kTies : Pattern::kCancellation;
          if (push != PushMode::kStore) pattern = Pattern::kSmallIntegers;
          Sample sum(device(), kernel, {collective, size, count}, pattern, offset);
          sum.reduction.push = push;
          sum.reduction.reads_all = reads_all;
          for (int rank = 0; rank < size; ++rank) ranks.Start(rank, sum);
          ranks.Finish();
          ASSERT_TRUE(sum.IsRight());
        }
      }
    }
  }
};

TEST_P(Algorithms, OneShot) { CheckSums(Kernel::kOneShot, 2048); }
TEST_P(Algorithms, TwoShot) { CheckSums(Kernel::kTwoShot, 8192); }
TEST_P(Algorithms, Pipeline) { CheckSums(Kernel::kPipeline, 100'000); }
TEST_P(Algorithms, PipelineWithNativeAtomics) {
  CheckSums(Kernel::kPipeline, 50'000, PushMode::kNativeAtomic);
}
TEST_P(Algorithms, PipelineWithCompareAndSwap) {
  CheckSums(Kernel::kPipeline, 50'000, PushMode::kCasAtomic);
}
TEST_P(Algorithms, Direct) { CheckSums(Kernel::kDirect, 50'000); }
TEST_P(Algorithms, DirectWhereEachRankReadsAll) {
  CheckSums(Kernel::kDirect, 20'000, PushMode::kStore, /*reads_all=*/true);
}

// The delays lie on both sides of the moment at which blocks hand over, so that some threads have
// their data by then and others do not.
TEST_P(Algorithms, OneShotIsRightHoweverLateAPeerIs) {
  const int64_t scale = device() == kHost ? 1 : 32;
  const int step = device() == kHost ? 100 : 2;
  for (const int size : {2, 5}) {
    std::vector<Sample> sums;
    for (const Collective collective : kCollectives) {
      for (const auto& [count, offset] : {std::pair{1024, 0}, {1024, 1}, {1000, 0}, {5000, 5}}) {
        sums.emplace_back(device(), Kernel::kOneShot,
                          Shape{collective, size, count * scale + offset / 2}, Pattern::kTies,
                          offset);
      }
    }
    Ranks ranks(device(), size, /*blocks=*/device() == kHost ? 1 : 20);
    for (int delay_us = 0; delay_us <= 400; delay_us += step) {
      for (const Sample& sum : sums) {
        sum.PoisonOutputs();
        for (int rank = 1; rank < size; ++rank) ranks.Start(rank, sum);
        const auto due = std::chrono::steady_clock::now() + std::chrono::microseconds(delay_us);
        while (std::chrono::steady_clock::now() < due) std::this_thread::yield();
        if (delay_us == 400) {
          ASSERT_TRUE(ranks.ReportsWaiting(1, 0));
        }
        ranks.Start(0, sum);
        ranks.Finish();
        ASSERT_TRUE(sum.IsRight()) << ", " << delay_us << " us late";
      }
    }
  }
}

// The starts put the change of sign, and the wrap, at different places in the order of calls.
TEST_P(Algorithms, SurviveCountersThatWrap) {
  constexpr Kernel kKernels[] = {Kernel::kOneShot, Kernel::kPipeline, Kernel::kTwoShot,
                                 Kernel::kDirect, Kernel::kPipeline};
  for (const auto& [size, push] : {std::pair{2, PushMode::kStore},
                                   {3, PushMode::kNativeAtomic},
                                   {4, PushMode::kCasAtomic},
                                   {8, PushMode::kStore}}) {
    std::vector<Sample> sums;
    for (int step = 0; step < 64; ++step) {
      const Kernel kernel = kKernels[step % std::size(kKernels)];
      const bool uses_lamport = kernel == Kernel::kOneShot || kernel == Kernel::kTwoShot;
      const Shape shape = {kCollectives[kernel == Kernel::kTwoShot ? 0 : step % 2], size,
                           (uses_lamport ? 64 : 3000) + 3 * step};
      const bool atomic = push != PushMode::kStore;
      Sample& sum = sums.emplace_back(device(), atomic ? Kernel::kPipeline : kernel, shape,
                                      atomic ? Pattern::kSmallIntegers : Pattern::kTies, step % 3);
      sum.reduction.push = push;
    }
    for (const uint32_t start :
         {(1U << 31) - 2, UINT32_MAX - 1, (1U << 31) - 12, UINT32_MAX - 11}) {
      Ranks ranks(device(), size, /*blocks=*/3, start);
      for (const Sample& sum : sums) sum.PoisonOutputs();
      for (size_t step = 0; step < sums.size(); ++step) {
        for (int rank = 0; rank + 1 < size; ++rank) ranks.Start(rank, sums[step]);
        if (step % 2 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        ranks.Start(size - 1, sums[step]);
      }
      ranks.Finish();
      for (const Sample& sum : sums) ASSERT_TRUE(sum.IsRight()) << ", from " << start;
    }
  }
}

TEST_P(Algorithms, ACallThatGivesUpLeavesOnlyNan) {
  const int64_t count = device() == kHost ? 4001 : 32'001;
  for (int kernel = 0; kernel < kPeerKernelCount; ++kernel) {
    const Sample sum(device(), static_cast<Kernel>(kernel), {Collective::kAllReduce, 3, count},
                     Pattern::kNormal);
    Ranks ranks(device(), 3, /*blocks=*/32);
    ranks.Start(0, sum);
    ASSERT_TRUE(ranks.ReportsWaiting(0, 1));
    ranks.Stop(0);
    ranks.Finish();
    EXPECT_TRUE(SameBits(sum.Result(0), Elements(count, kNanBits))) << "kernel " << kernel;
  }
}

TEST_P(Algorithms, ALateRankLeavesTheOutputOfOneThatHasGivenUpAlone) {
  constexpr int64_t kCount = 4096;
  const Sample sum(device(), Kernel::kDirect, {Collective::kAllReduce, 2, kCount},
                   Pattern::kNormal);
  Ranks ranks(device(), 2, /*blocks=*/4);
  for (const int rank : {0, 1}) {
    ranks.Start(rank, sum);
    ASSERT_TRUE(ranks.ReportsWaiting(rank, 1 - rank));
    ranks.Stop(rank);
    ranks.Finish();
  }
  for (const int rank : {0, 1}) EXPECT_TRUE(SameBits(sum.Result(rank), Elements(kCount, kNanBits)));
}

TEST_P(Algorithms, AWaitingRankLeavesTheOutputOfOneThatGivesUpAlone) {
  constexpr int64_t kCount = 4096;
  const Sample sum(device(), Kernel::kDirect, {Collective::kAllReduce, 4, kCount},
                   Pattern::kNormal);
  Ranks ranks(device(), 4, /*blocks=*/1);
  for (const int rank : {0, 1, 2}) ranks.Start(rank, sum);
  for (const int rank : {0, 1, 2}) ASSERT_TRUE(ranks.ReportsWaiting(rank, 3));
  ranks.Stop(0);
  ranks.Finish(0);
  ranks.Start(3, sum);
  for (const int rank : {3, 2, 1}) {
    ASSERT_TRUE(ranks.ReportsWaiting(rank, 0));
    ranks.Stop(rank);
  }
  ranks.Finish();
  EXPECT_TRUE(SameBits(sum.Result(0), Elements(kCount, kNanBits)));
}

INSTANTIATE_ON_BOTH(Algorithms);

}  // namespace
}  // namespace truesum::test
