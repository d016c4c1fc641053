#include "kernels/launch/several.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace truesum::test {
namespace {

TEST(Several, GivesBackTheJobsThatItTook) {
  using Work = std::array<uint32_t, 260>;
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  for (const uint32_t most_changes : {1, 4, 300}) {
    std::vector<Work> taken(1, Work{1, 2, 3});
    Several<Work> several(taken[0]);
    static_assert(sizeof several <= 4096);
    for (Work next = taken[0];; taken.push_back(next)) {
      for (uint32_t n = random() % most_changes; n > 0; --n)
        next[random() % next.size()] = random();
      if (!several.Add(taken.back(), next)) break;
    }
    std::vector<Work> given;
    Work work = {};
    several.ForEach(work.data(), true, [] {}, [&] { given.push_back(work); });
    EXPECT_GT(taken.size(), 200 / most_changes);
    EXPECT_TRUE(given == taken);
  }
}

}  // namespace
}  // namespace truesum::test
