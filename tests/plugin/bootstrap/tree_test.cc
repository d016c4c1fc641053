// The store and the tree, with ranks that are absent, leave, or are no ranks at all.

#include <gmock/gmock.h>

#include <deque>

#include "tests/plugin/bootstrap/ranks.h"

namespace truesum {
namespace {

using testing::HasSubstr;

StoreHandle NewStore(int vouched = 0) {
  StoreHandle store = {};
  EXPECT_EQ(OpenStore(kLoopback, vouched, &store).message, "");
  return store;
}

std::deque<SimulatedRank> CheckInAll(const StoreHandle& store, int size, int absent = -1) {
  std::deque<SimulatedRank> ranks;
  for (int rank = 0; rank < size; ++rank) {
    if (rank != absent) ranks.emplace_back(store, rank, size);
  }
  return ranks;
}

void ExpectToMeet(std::deque<SimulatedRank>& ranks) {
  OnThreads(static_cast<int>(ranks.size()), [&](int rank) {
    ASSERT_EQ(ranks[rank].Meet().message, "");
    ranks[rank].ExpectAllgather(0);
  });
}

TEST(Trees, OfAnySizeGatherAndLeaveNoListener) {
  for (int size = 1; size <= 12; ++size) {
    const StoreHandle store = NewStore();
    auto ranks = CheckInAll(store, size);
    ExpectToMeet(ranks);
    EXPECT_TRUE(StopsListening(store.server));
    for (const SimulatedRank& rank : ranks) EXPECT_TRUE(StopsListening(rank.port->address()));
  }
}

TEST(Trees, WorkOverIpv6) {
  StoreHandle store = {};
  Address loopback = {AF_INET6, 0, 0, {}};
  loopback.ip.back() = 1;
  if (!OpenStore(loopback, 0, &store).ok()) GTEST_SKIP() << "needs IPv6 on loopback";
  auto ranks = CheckInAll(store, 4);
  ExpectToMeet(ranks);
}

TEST(Trees, KeepAllgathersApartByTheirTags) {
  auto ranks = CheckInAll(NewStore(), 5);
  ExpectToMeet(ranks);
  OnThreads(15, [&](int thread) { ranks[thread % 5].ExpectAllgather(1 + thread / 5); });
}

TEST(Trees, FormOnNoRankIfAnyDropsOutAfterCheckingIn) {
  for (int dropped = 0; dropped < 7; ++dropped) {
    const StoreHandle store = NewStore();
    auto ranks = CheckInAll(store, 7);
    OnThreads(7, [&](int rank) {
      if (rank == dropped) {
        std::this_thread::sleep_for(std::chrono::milliseconds(rank % 2 * 30));
        ranks[rank].listener = {};
      } else {
        EXPECT_EQ(ranks[rank].Meet().code, TRUESUM_PEER_LOST);
      }
    });
    CloseStore(store);
    EXPECT_TRUE(StopsListening(store.server));
  }
}

TEST(Trees, TellAllRanksWhoHasGoneOrGivenUp) {
  for (int leaver = 0; leaver < 6; ++leaver) {
    auto ranks = CheckInAll(NewStore(), 6);
    ExpectToMeet(ranks);
    const bool gives_up = leaver % 2 == 0;
    if (gives_up) ranks[leaver].tree->GiveUp("its\nreason");
    ranks[leaver].tree.reset();
    OnThreads(6, [&](int rank) {
      if (rank == leaver) return;
      const Departure news = ranks[rank].AwaitDeparture();
      EXPECT_EQ(news.rank, leaver);
      EXPECT_THAT(news.AsFailure().message, HasSubstr(gives_up ? "gave up: its?reason" : "died"));
      int all[6] = {};
      EXPECT_FALSE(ranks[rank].tree->Allgather(0, &rank, all, sizeof rank, Forever).ok());
    });
  }
}

TEST(Stores, NameTheAbsentRankToAllOthersAndClose) {
  const StoreHandle store = NewStore();
  for (SimulatedRank& rank : CheckInAll(store, 4, 2))
    EXPECT_THAT(rank.Meet().message, HasSubstr("rank 2 lacks truesum"));
  EXPECT_TRUE(StopsListening(store.server));
}

TEST(Stores, WaitForRanksThatAreVouchedFor) {
  const StoreHandle store = NewStore(1);
  OnThreads(2, [&](int rank) {
    if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(SimulatedRank(store, rank, 2).Meet().message, "");
  });
}

TEST(Listeners, AdmitOnlyTheTokenAndAreNotHeldUpByStrays) {
  const StoreHandle store = NewStore();
  StoreHandle forged = store;
  forged.token[1] ^= 1;
  std::vector<Connection> strays;
  const auto pester = [&](const Address& address) {
    for (int i = 0; i < 80; ++i) {
      Connection& stray = strays.emplace_back(Connection::To(address, forged.token));
      AwaitAny({{stray.poll_request().fd, POLLOUT, 0}}, std::chrono::seconds(1));
      if (i % 4 == 1) stray.Send({Frame::Kind::kClose, 0, 1});
      if (i % 4 == 2) stray.Send({Frame::Kind::kLink, 1, 3});
      if (i % 8 == 3) send(stray.poll_request().fd, "GET /", 5, MSG_NOSIGNAL);
    }
  };
  pester(store.server);
  EXPECT_FALSE(CheckIn(forged, 0, 3, kLoopback, 60).ok());
  auto ranks = CheckInAll(store, 3);
  for (const SimulatedRank& rank : ranks) pester(rank.port->address());
  ExpectToMeet(ranks);
}

}  // namespace
}  // namespace truesum
