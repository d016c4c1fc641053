// The roll and the tree, with ranks that are absent, leave, or are no ranks at all.

#include <gmock/gmock.h>

#include <deque>

#include "tests/plugin/bootstrap/ranks.h"

namespace truesum {
namespace {

using testing::HasSubstr;

Ticket NewRoll(int vouched = 0) {
  Ticket ticket = {};
  EXPECT_EQ(OpenRoll(kLoopback, vouched, &ticket).message, "");
  return ticket;
}

std::deque<SimulatedRank> CheckInAll(const Ticket& ticket, int size, int absent = -1) {
  std::deque<SimulatedRank> ranks;
  for (int rank = 0; rank < size; ++rank) {
    if (rank != absent) ranks.emplace_back(ticket, rank, size);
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
    const Ticket ticket = NewRoll();
    auto ranks = CheckInAll(ticket, size);
    ExpectToMeet(ranks);
    EXPECT_TRUE(StopsListening(ticket.keeper));
    for (const SimulatedRank& rank : ranks) EXPECT_TRUE(StopsListening(rank.port->address()));
  }
}

TEST(Trees, WorkOverIpv6) {
  Ticket ticket = {};
  Address loopback = {AF_INET6, 0, 0, {}};
  loopback.ip.back() = 1;
  if (!OpenRoll(loopback, 0, &ticket).ok()) GTEST_SKIP() << "needs IPv6 on loopback";
  auto ranks = CheckInAll(ticket, 4);
  ExpectToMeet(ranks);
}

TEST(Trees, KeepAllgathersApartByTheirTags) {
  auto ranks = CheckInAll(NewRoll(), 5);
  ExpectToMeet(ranks);
  OnThreads(15, [&](int thread) { ranks[thread % 5].ExpectAllgather(1 + thread / 5); });
}

TEST(Trees, FormOnNoRankIfAnyDropsOutAfterCheckingIn) {
  for (int dropped = 0; dropped < 7; ++dropped) {
    const Ticket ticket = NewRoll();
    auto ranks = CheckInAll(ticket, 7);
    OnThreads(7, [&](int rank) {
      if (rank == dropped) {
        std::this_thread::sleep_for(std::chrono::milliseconds(rank % 2 * 30));
        ranks[rank].listener = {};
      } else {
        EXPECT_EQ(ranks[rank].Meet().code, TRUESUM_PEER_LOST);
      }
    });
    DismissRoll(ticket);
    EXPECT_TRUE(StopsListening(ticket.keeper));
  }
}

TEST(Trees, TellAllRanksWhoHasGoneOrGivenUp) {
  for (int leaver = 0; leaver < 6; ++leaver) {
    auto ranks = CheckInAll(NewRoll(), 6);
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

TEST(Rolls, NameTheAbsentRankToAllOthersAndClose) {
  const Ticket ticket = NewRoll();
  for (SimulatedRank& rank : CheckInAll(ticket, 4, 2))
    EXPECT_THAT(rank.Meet().message, HasSubstr("rank 2 lacks truesum"));
  EXPECT_TRUE(StopsListening(ticket.keeper));
}

TEST(Rolls, WaitForRanksThatAreVouchedFor) {
  const Ticket ticket = NewRoll(1);
  OnThreads(2, [&](int rank) {
    if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(SimulatedRank(ticket, rank, 2).Meet().message, "");
  });
}

TEST(Listeners, AdmitOnlyTheTokenAndAreNotHeldUpByStrays) {
  const Ticket ticket = NewRoll();
  Ticket forged = ticket;
  forged.token[1] ^= 1;
  std::vector<Connection> strays;
  const auto pester = [&](const Address& address) {
    for (int i = 0; i < 80; ++i) {
      Connection& stray = strays.emplace_back(Connection::To(address, forged.token));
      AwaitAny({{stray.poll_request().fd, POLLOUT, 0}}, 1000);
      if (i % 4 == 1) stray.Send({Note::Kind::kDismiss, 0, 1});
      if (i % 4 == 2) stray.Send({Note::Kind::kLink, 1, 3});
      if (i % 8 == 3) send(stray.poll_request().fd, "GET /", 5, MSG_NOSIGNAL);
    }
  };
  pester(ticket.keeper);
  EXPECT_FALSE(CheckIn(forged, 0, 3, kLoopback, 60).ok());
  auto ranks = CheckInAll(ticket, 3);
  for (const SimulatedRank& rank : ranks) pester(rank.port->address());
  ExpectToMeet(ranks);
}

}  // namespace
}  // namespace truesum
