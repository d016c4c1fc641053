#include "plugin/base/poll.h"

#include <gtest/gtest.h>

namespace truesum {
namespace {

TEST(Polling, EndsAtTheFirstYes) {
  int calls = 0;
  EXPECT_TRUE(PollUntil([&] { return ++calls == 3; }));
  EXPECT_EQ(calls, 3);
  EXPECT_TRUE(PollUntil([] { return true; }, {}));
}

TEST(Polling, GivesUpOnlyAfterTheLimit) {
  constexpr std::chrono::milliseconds kLimit(20);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_FALSE(PollUntil([] { return false; }, kLimit));
  EXPECT_GE(std::chrono::steady_clock::now() - start, kLimit);
}

}  // namespace
}  // namespace truesum
