// The rails and the steps of the network route, on clusters of any shape.

#include "plugin/plan/steps.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

namespace truesum::test {
namespace {

// The ranks of a node need not follow each other, nor ascend.
Rails RandomRails(std::mt19937& random, int most_nodes, bool alike) {
  std::vector<Rails::Node> nodes(2 + random() % (most_nodes - 1));
  const size_t usual = 1 + random() % 8;
  std::vector<int> node_of_rank;
  for (size_t node = 0; node < nodes.size(); ++node)
    node_of_rank.insert(node_of_rank.end(), alike ? usual : 1 + random() % 8,
                        static_cast<int>(node));
  std::shuffle(node_of_rank.begin(), node_of_rank.end(), random);
  for (size_t rank = 0; rank < node_of_rank.size(); ++rank)
    nodes[node_of_rank[rank]].push_back(static_cast<int>(rank));
  for (Rails::Node& node : nodes) std::shuffle(node.begin(), node.end(), random);
  return Rails(nodes);
}

bool Has(const std::vector<int>& ranks, int rank) {
  return std::count(ranks.begin(), ranks.end(), rank) == 1;
}

TEST(Rails, GiveEveryOwnerOneLeaderInEachNodeAndItselfAtHome) {
  std::mt19937 random(16);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    const bool alike = trial % 2 == 0;
    const Rails rails = RandomRails(random, 9, alike);
    const auto nodes = static_cast<int>(rails.nodes().size());
    size_t clients = 0;
    for (const int owner : rails.owners()) {
      const Rails::Place& place = rails.PlaceOf(owner);
      EXPECT_EQ(rails.LeaderOf(owner, place.node), owner);
      clients += rails.ClientsOf(owner).size();
      for (int node = 0; node < nodes; ++node) {
        const int leader = rails.LeaderOf(owner, node);
        EXPECT_TRUE(Has(rails.nodes()[node], leader) && Has(rails.ClientsOf(leader), owner));
        EXPECT_TRUE(Has(rails.CommRanksOf(owner), leader));
        EXPECT_EQ(rails.CommRanksOf(owner), rails.CommRanksOf(leader));
        EXPECT_TRUE(!alike || rails.PlaceOf(leader).position == place.position);
      }
    }
    EXPECT_EQ(clients, rails.owners().size() * nodes);
    EXPECT_TRUE(!alike || rails.most_clients() == nodes);
    EXPECT_LE(rails.most_addend_rows(), 2 * static_cast<int>(rails.owners().size()));
  }
}

void ExpectFits(const NetworkScratch& scratch, const Step& step) {
  const bool addends = step.kind() == RowKind::kAddends;
  EXPECT_LE(step.stride * (addends ? scratch.addend_rows : scratch.clients),
            scratch.outgoing_bytes);
  EXPECT_LE(step.stride * (addends ? scratch.ranks : scratch.nodes), scratch.incoming_bytes);
  EXPECT_LE(step.sums_stride * scratch.clients, scratch.sums_bytes);
  int64_t column = 0;
  for (const Piece& piece : step.pieces) {
    EXPECT_EQ(std::exchange(column, column + piece.row.bytes()), piece.column);
    EXPECT_EQ(piece.row.kind, step.kind());
    EXPECT_EQ(piece.row.bytes() % 16, 0);
    if (piece.row.kind == RowKind::kCoded) {
      EXPECT_EQ(piece.row.elements() % 256, 0);
      EXPECT_LE(scratch.OverflowBytes(piece.row), scratch.overflow_bytes);
    }
    EXPECT_TRUE(scratch.largest_node == 1 ||
                int64_t{piece.row.vectors} * 16 * scratch.addend_rows <= scratch.staging_bytes);
  }
  EXPECT_EQ(column, step.stride);
}

TEST(Steps, CoverEachCallAndFitAScratchThatNeverGrows) {
  std::mt19937 random(17);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  for (int trial = 0; trial < 360 && !HasFailure(); ++trial) {
    const Rails rails = RandomRails(random, trial % 10 == 0 ? 512 : 6, trial % 4 == 0);
    TeamFacts team;
    team.ranks = static_cast<int>(rails.owners().size());
    team.settings.mode = trial % 3 == 0 ? Mode::kFp32 : Mode::kExact;
    if (trial % 7 == 0) team.settings.chunk_bytes = 64 << 10;
    const bool frugal = trial >= 300;
    const Plan plan = PlanNetworkRoute(team, rails, frugal, trial % 6 != 1);
    SCOPED_TRACE(trial);
    EXPECT_LE(plan.network.bytes() + plan.network.staging_bytes, (frugal ? 2 : 56) << 20);

    std::vector<Call> calls(20);
    std::vector<Step> steps;
    for (Call& call : calls) {
      const auto collective = static_cast<Collective>(random() % 3);
      const auto count = static_cast<int64_t>(1 + random() % (2 << random() % 20));
      call = {{collective, team.ranks,
               collective == Collective::kReduceScatter ? 1 + count / team.ranks : count},
              static_cast<Type>(random() % kTypeCount),
              Op::kSum,
              nullptr,
              nullptr,
              nullptr};
      const int least_bits = random() % 3 == 0 ? static_cast<int>(random() % 200) : 0;
      AppendSteps(plan, CutCall(plan, call, least_bits), &steps);
    }
    std::vector<int64_t> covered(calls.size());
    std::vector<int64_t> padding(calls.size(), 16);
    for (const Step& step : steps) {
      ExpectFits(plan.network, step);
      for (const Piece& piece : step.pieces) {
        int64_t& bytes = covered[piece.call - calls.data()];
        EXPECT_EQ(piece.first, bytes);
        if (piece.row.kind == RowKind::kCoded)
          padding[piece.call - calls.data()] = int64_t{256} * piece.row.element_bytes;
        bytes += int64_t{piece.row.vectors} * 16 * (piece.sums_travel() ? team.ranks : 1);
      }
    }
    for (size_t i = 0; i < calls.size(); ++i) {
      EXPECT_GE(covered[i], calls[i].output_bytes());
      EXPECT_LT(covered[i], calls[i].output_bytes() + padding[i] * team.ranks);
    }
  }
}

TEST(Steps, OfALongCallOnNodesOfEightHave22BitsForBf16And36ForFp32) {
  std::vector<Rails::Node> nodes(8);
  for (int rank = 0; rank < 64; ++rank) nodes[rank / 8].push_back(rank);
  TeamFacts team;
  team.ranks = 64;
  const Plan plan = PlanNetworkRoute(team, Rails(nodes), false, true);
  for (const auto& [type, bits] : {std::pair{Type::kBf16, 22}, {Type::kFp32, 36}}) {
    for (const Op op : {Op::kSum, Op::kAvg, Op::kPreMulSum}) {
      const Call call = {
          {Collective::kReduceScatter, 64, 1 << 22}, type, op, nullptr, nullptr, nullptr};
      std::vector<Step> steps;
      AppendSteps(plan, CutCall(plan, call, 0), &steps);
      int64_t bytes = 0;
      for (const Step& step : steps) bytes += step.stride - int64_t{sizeof(RowHeader)};
      EXPECT_EQ(bytes, call.shape.count * bits / 8);
    }
  }
}

}  // namespace
}  // namespace truesum::test
