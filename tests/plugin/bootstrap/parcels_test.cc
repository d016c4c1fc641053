#include "plugin/bootstrap/parcels.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "plugin/base/poll.h"

namespace truesum {
namespace {

using std::chrono_literals::operator""ms;

constexpr Token kParcelToken = {7, 8};

std::deque<Parcels> Connected(int size) {
  std::deque<Parcels> ranks;
  std::vector<Address> addresses;
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_EQ(ranks.emplace_back(rank, size).Listen(kLoopback, kParcelToken).message, "");
    addresses.push_back(ranks.back().address());
  }
  for (Parcels& rank : ranks) rank.SetAddresses(addresses);
  return ranks;
}

bool Deliver(std::deque<Parcels>& ranks) {
  const auto all_delivered = [&] {
    bool all = true;
    for (Parcels& rank : ranks) all &= rank.Poll(5000ms).ok() && rank.delivered();
    return all;
  };
  return PollUntil(all_delivered, 20'000ms);
}

// More ranks call at once than a listener keeps waiting, so some must try again.
TEST(Parcels, AllArriveWhenEveryRankSendsToOne) {
  constexpr int kSize = 60;
  std::deque<Parcels> ranks = Connected(kSize);
  const auto body = [](int rank, uint64_t tag) {
    return std::string(tag == 0 ? kLongestParcel : rank * tag, static_cast<char>(rank + tag));
  };
  for (int rank = 0; rank < kSize; ++rank) {
    for (uint64_t tag = 0; tag < 6; ++tag) ranks[rank].Send(0, tag, body(rank, tag));
  }
  ASSERT_TRUE(Deliver(ranks));
  ranks[0].Drop([](uint64_t tag) { return tag == 5; });
  for (int rank = 0; rank < kSize; ++rank) {
    for (uint64_t tag = 0; tag < 5; ++tag) EXPECT_TRUE(ranks[0].Take(rank, tag) == body(rank, tag));
    EXPECT_FALSE(ranks[0].Take(rank, 0) || ranks[0].Take(rank, 5));
  }
}

TEST(Parcels, WaitForARankThatIsSlowButNotForOneThatIsGone) {
  std::deque<Parcels> ranks = Connected(2);
  ranks[0].Send(1, 1, "late");
  EXPECT_FALSE(PollUntil([&] { return !ranks[0].Poll(50ms).ok() || ranks[0].delivered(); }, 300ms));
  ASSERT_TRUE(Deliver(ranks));
  EXPECT_EQ(ranks[1].Take(0, 1), "late");

  ranks.pop_back();
  ranks[0].Send(1, 2, "lost");
  Status status;
  PollUntil([&] { return !(status = ranks[0].Poll(50ms)).ok(); }, 5000ms);
  EXPECT_EQ(status.message, "rank 0 cannot reach rank 1 over TCP");
}

TEST(Parcels, AreNotTakenFromAStranger) {
  std::deque<Parcels> ranks = Connected(2);
  Connection stranger = Connection::To(ranks[1].address(), {7, 9});
  stranger.Send({Frame::Kind::kParcel, 0, 2, "forged", 1});
  EXPECT_TRUE(PollUntil(
      [&] { return ranks[1].Poll(50ms).ok() && !stranger.Receive() && stranger.closed(); },
      5000ms));
  EXPECT_FALSE(ranks[1].Take(0, 1));
}

}  // namespace
}  // namespace truesum
