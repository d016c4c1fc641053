#include "plugin/team/membership.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "plugin/plan/rails.h"

namespace truesum::test {
namespace {

struct Placement {
  int node;
  std::string bus_id;
};

std::vector<Rails::Node> NodesOf(const std::vector<Placement>& by_rank) {
  std::vector<Member> members;
  for (const auto& [node, bus_id] : by_rank) {
    Settings settings;
    settings.node_name = std::to_string(node);
    DeviceFacts device = {};
    CopyText(bus_id, device.bus_id);
    members.push_back(DescribeSelf(settings, device, {}));
  }
  const Allgather allgather = [&](const void* /*mine*/, void* all, size_t bytes) {
    memcpy(all, members.data(), members.size() * bytes);
    return Status{};
  };
  Membership membership;
  Status outcome;
  const auto size = static_cast<int>(members.size());
  EXPECT_TRUE(membership.Gather(0, size, members[0], allgather, &outcome).ok() && outcome.ok());
  return membership.nodes();
}

TEST(Membership, PairsRanksByTheirGpusPlaceInTheNode) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  for (int trial = 0; trial < 50; ++trial) {
    const auto nodes = static_cast<int>(2 + random() % 4);
    std::vector<Placement> ranks;
    for (int node = 0; node < nodes; ++node) {
      for (const char* bus : {"0000:0F:00.0", "0000:2A:00.0", "0000:DB:00.0", "0001:04:00.0"})
        ranks.push_back({node, bus});
    }
    std::shuffle(ranks.begin(), ranks.end(), random);
    const Rails rails(NodesOf(ranks));
    for (const int rank : rails.owners()) {
      EXPECT_EQ(rails.ClientsOf(rank).size(), nodes);
      for (const int peer : rails.CommRanksOf(rank))
        EXPECT_EQ(ranks[peer].bus_id, ranks[rank].bus_id);
    }
  }
}

TEST(Membership, KeepsTheRanksOfOneGpuInTheirOrder) {
  const std::vector<Rails::Node> expected = {{2, 0, 4}, {1, 3}};
  EXPECT_EQ(NodesOf({{7, "b"}, {3, "a"}, {7, "a"}, {3, "a"}, {7, "b"}}), expected);
}

}  // namespace
}  // namespace truesum::test
