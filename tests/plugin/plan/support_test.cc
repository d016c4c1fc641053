#include "plugin/plan/support.h"

#include <gtest/gtest.h>

#include <map>
#include <set>
#include <sstream>
#include <vector>

namespace truesum::test {
namespace {

using Line = std::map<std::string, std::string>;

std::vector<std::string> Split(const std::string& text, char separator) {
  std::istringstream stream(text);
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

constexpr Case kUnknownOp = {Collective::kAllReduce, Op::kPreMulSum, Type::kBf16,
                             Mode::kExact,           true,           /*knows_scalar=*/false};

// What the manual promises, from the outside in.
std::string PromisedRoute(Line& line) {
  const std::string& mode = line["mode"];
  const std::string& topology = line["topology"];
  const bool scaled = line["op"] == "premul_sum";
  const bool ours = line["type"] != "other" &&
                    (line["op"] == "sum" || line["op"] == "avg" || scaled) && mode != "off" &&
                    mode != "audit";
  const bool narrow = !scaled && (line["type"] == "bf16" || line["type"] == "fp16");
  const bool atomic = mode == "atomic" && narrow;
  if (!ours) return "nccl";
  const std::map<std::string, std::string> with_atomics = {{"native_atomics", "peer_atomic_native"},
                                                           {"cas_atomics", "peer_atomic_cas"},
                                                           {"no_atomics", "peer_exact"}};
  const std::map<std::string, std::string> routes = {
      {"one_rank", "copy"},
      {"peer_memory", atomic ? with_atomics.at(line["capability"]) : "peer_exact"},
      {"host_memory", "host_exact"},
      {"no_peer_memory", "network_exact"},
      {"shared_nodes", mode == "exact" ? "network_exact" : "network_fp32"},
      {"too_many_ranks", "nccl"}};
  return routes.at(topology);
}

TEST(SupportTable, GivesEveryCaseItsPromisedRouteAndAReason) {
  const std::vector<std::string> lines = Split(SupportTable(), '\n');
  const std::vector<std::string> columns = Split(lines.at(0), '\t');
  // Collectives, ops, types, modes, capabilities and topologies.
  ASSERT_EQ(std::set(lines.begin() + 1, lines.end()).size(), 3 * 6 * 6 * 5 * 3 * 6);
  // The table has only chosen types and known scalars.
  std::set<std::string> reasons = {NotChosen().reason, Decide(kUnknownOp).reason};
  for (size_t i = 1; i < lines.size(); ++i) {
    const std::vector<std::string> cells = Split(lines[i], '\t');
    ASSERT_EQ(cells.size(), columns.size()) << lines[i];
    Line line;
    for (size_t column = 0; column < columns.size(); ++column)
      line[columns[column]] = cells[column];
    ASSERT_EQ(line["route"], PromisedRoute(line)) << lines[i];
    ASSERT_GE(line["reason"].size(), 10) << lines[i];
    reasons.insert(line["reason"]);
  }
  EXPECT_EQ(reasons.size(), kSupportRows) << "a row never applies, or repeats another's reason";
}

TEST(SupportTable, RowsHaveTheirOwnNumbersAndKeys) {
  std::set<std::string> keys;
  for (int row = 0; row <= kSupportRows; ++row) {
    EXPECT_EQ(DecisionAt(row).row, row);
    EXPECT_TRUE(keys.insert(DecisionAt(row).key).second) << DecisionAt(row).key;
  }
}

TEST(SupportTable, FlagsTheSumsThatNcclMayMisround) {
  const auto flagged = [](Collective collective, Op op, Type type, Mode mode) {
    return Decide({collective, op, type, mode}).breaks_promise;
  };
  EXPECT_TRUE(flagged(Collective::kReduce, Op::kProd, Type::kBf16, Mode::kExact));
  EXPECT_TRUE(Decide(kUnknownOp).breaks_promise);
  EXPECT_FALSE(flagged(Collective::kReduce, Op::kPreMulSum, Type::kFp32, Mode::kExact));
  EXPECT_FALSE(NotChosen().breaks_promise);
  EXPECT_FALSE(flagged(Collective::kAllReduce, Op::kMax, Type::kBf16, Mode::kExact));
  EXPECT_FALSE(flagged(Collective::kReduce, Op::kSum, kOtherType, Mode::kExact));
  EXPECT_FALSE(flagged(Collective::kReduce, Op::kSum, Type::kBf16, Mode::kOff));
}

}  // namespace
}  // namespace truesum::test
