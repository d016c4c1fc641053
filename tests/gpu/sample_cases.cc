// One case of each outcome, for the test of the runner and of the MPI test main.

#include <gtest/gtest.h>

#include "tests/support/mpi_main.h"

namespace truesum::test {
namespace {

TEST(Sample, Passes) { EXPECT_LT(WorldRank(), WorldSize()); }

TEST(Sample, FailsOnTheLastRank) { EXPECT_NE(WorldRank(), WorldSize() - 1); }

TEST(Sample, Skips) { GTEST_SKIP() << "needs luck"; }

}  // namespace
}  // namespace truesum::test
