// Whatever a peer sends in the place of its record, its status or a call's signature, the result is
// a message and never a read outside a table.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "plugin/team/membership.h"

namespace truesum {
namespace {

TEST(PeersBytes, InAMemberAreChecked) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  const Member self = DescribeSelf({}, {}, {});
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    const auto allgather = [&](const void* mine, void* all, size_t bytes) {
      auto* records = static_cast<unsigned char*>(all);
      memcpy(records, mine, bytes);
      memcpy(records + bytes, mine, bytes);
      const size_t at = random() % bytes;
      memset(records + bytes + at, static_cast<int>(random()), std::min(random() % 40, bytes - at));
      return Status{};
    };
    Membership membership;
    Status outcome;
    ASSERT_TRUE(membership.Gather(0, 2, self, allgather, &outcome).ok());
    EXPECT_TRUE(IsWellFormed(membership.members()[1]));
    EXPECT_LT(outcome.message.size(), 400U);
    refused += outcome.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 500);
}

TEST(PeersBytes, InAStatusAreChecked) {
  PackedStatus packed = {};
  memset(&packed, 'x', sizeof packed);
  EXPECT_EQ(packed.ToStatus().code, TRUESUM_SYSTEM_ERROR);
  EXPECT_EQ(packed.ToStatus().message.size(), sizeof packed.message);
}

TEST(PeersBytes, InASignatureAreChecked) {
  std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  const Call call = {{Collective::kAllReduce, 2, 7}, Type::kFp16, Op::kAvg, {}, {}, {}};
  ASSERT_TRUE(IsWellFormed(Sign(call)));
  for (int round = 0; round < 2000; ++round) {
    const Signature theirs = {{random(), random()}};
    EXPECT_THAT(Disagreement(0, Sign(call), 1, theirs).message,
                testing::HasSubstr(IsWellFormed(theirs) ? "rank 1 called a " : "cannot be read"));
  }
}

}  // namespace
}  // namespace truesum
