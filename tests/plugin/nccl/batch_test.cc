// The rule for a group's order, on every pair of communicators that a group can hold.

#include "plugin/nccl/calls/batch.h"

#include <gtest/gtest.h>

namespace truesum::nccl {
namespace {

constexpr Needs kTransfersOnly = {};
constexpr Needs kPeerSums = {true};
constexpr Needs kNetworkSums = {true, true};
constexpr Needs kFirstSums = {true, true, true};
constexpr Needs kFirstCollectiveInNccl = {false, false, true};
constexpr Needs kAudited = {false, false, false, true};
constexpr Needs kAll[] = {kTransfersOnly,         kPeerSums, kNetworkSums, kFirstSums,
                          kFirstCollectiveInNccl, kAudited};

// Whether a transfer on `own` goes in the second round, in a group that also holds `other`.
bool Deferred(const Needs& own, const Needs& other, bool first) {
  TransferOrder order;
  order.Add(own);
  order.Add(other);
  return order.second_round(own, first);
}

TEST(GroupOrder, NeedsOneRoundForSumsInsideANode) {
  for (const Needs& own : {kTransfersOnly, kPeerSums}) {
    EXPECT_FALSE(own.second_round());
    for (const bool first : {false, true}) EXPECT_FALSE(Deferred(own, kPeerSums, first));
  }
  for (const Needs& own : {kNetworkSums, kFirstSums, kFirstCollectiveInNccl, kAudited})
    EXPECT_TRUE(own.second_round());
}

TEST(GroupOrder, PutsTransfersAfterAllSums) {
  for (const Needs& own : {kTransfersOnly, kPeerSums, kNetworkSums, kFirstSums})
    EXPECT_TRUE(Deferred(own, kNetworkSums, false));
  for (const Needs& other : kAll) {
    EXPECT_TRUE(Deferred(kNetworkSums, other, false));
    EXPECT_TRUE(Deferred(kFirstSums, other, false));
  }
}

TEST(GroupOrder, CountsATransferThatMayConnectAsSetUp) {
  for (const Needs& other : kAll) {
    EXPECT_FALSE(Deferred(kFirstSums, other, true));
    EXPECT_FALSE(Deferred(kNetworkSums, other, true));
  }
  for (const bool first : {false, true}) EXPECT_FALSE(Deferred(kTransfersOnly, kFirstSums, first));
}

TEST(GroupOrder, LeavesAGroupWithoutSumsWhole) {
  for (const Needs& own : {kTransfersOnly, kFirstCollectiveInNccl, kAudited}) {
    for (const Needs& other : {kTransfersOnly, kFirstCollectiveInNccl, kAudited})
      EXPECT_FALSE(Deferred(own, other, false) || Deferred(own, other, true));
  }
}

}  // namespace
}  // namespace truesum::nccl
