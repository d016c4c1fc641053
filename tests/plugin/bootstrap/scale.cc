// A thousand ranks meet on loopback, and no process may have more than 1,024 descriptors.

#include <sys/resource.h>

#include <deque>

#include "tests/plugin/bootstrap/ranks.h"
#include "tests/support/processes.h"

namespace truesum {
namespace {

TEST(Bootstrap, Serves1024RanksWithinTheUsualLimitOnDescriptors) {
  constexpr int kProcesses = 16;
  constexpr int kRanksEach = 64;
  constexpr int kRanks = kProcesses * kRanksEach;
  constexpr int kLeaver = 700;
  test::RunProcesses(kProcesses, {}, [&](const test::Process& process) {
    const rlimit usual = {1024, 1024};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
    StoreHandle store = {};
    if (process.rank == 0) {
      ASSERT_EQ(OpenStore(kLoopback, 0, &store).message, "");
    }
    process.Broadcast(&store, sizeof store);
    std::vector<std::unique_ptr<SimulatedRank>> ranks(kRanksEach);
    OnThreads(kRanksEach, [&](int i) {
      ranks[i] = std::make_unique<SimulatedRank>(store, process.rank * kRanksEach + i, kRanks);
    });
    process.Barrier();
    OnThreads(kRanksEach, [&](int i) {
      ASSERT_EQ(ranks[i]->Meet().message, "");
      ranks[i]->ExpectAllgather(0);
    });
    process.Barrier();
    EXPECT_TRUE(StopsListening(store.server));
    OnThreads(kRanksEach, [&](int i) {
      if (ranks[i]->rank == kLeaver) return ranks[i].reset();
      EXPECT_EQ(ranks[i]->AwaitDeparture().rank, kLeaver);
    });
    process.Barrier();
  });
}

}  // namespace
}  // namespace truesum
