#include "plugin/plan/support.h"

#include <array>
#include <iterator>

namespace truesum {
namespace {

constexpr auto kTypeNames = [] {
  std::array<const char*, kTypeCount + 1> names = {};
  for (int type = 0; type < kTypeCount; ++type) names[type] = kTypes[type].name;
  names[kTypeCount] = "other";
  return names;
}();
constexpr const char* kCapabilityNames[] = {"native_atomics", "cas_atomics", "no_atomics"};
constexpr const char* kTopologyNames[] = {"one_rank",     "peer_memory",    "no_peer_memory",
                                          "shared_nodes", "too_many_ranks", "host_memory"};
constexpr const char* kRouteNames[] = {
    "nccl",          "copy",         "peer_exact", "peer_atomic_native", "peer_atomic_cas",
    "network_exact", "network_fp32", "host_exact"};

struct Row {
  bool (*applies)(const Case&);
  Decision decision;
};

constexpr bool AtomicPeers(const Case& c) {
  return c.mode == Mode::kAtomic && c.topology == Topology::kPeerMemory;
}

// The first row that applies decides.
constexpr Row kRows[] = {
    {[](const Case& c) { return c.type == kOtherType; },
     {Route::kNccl, "other_type", "truesum sums neither fp64 nor integers"}},
    {[](const Case& c) { return c.mode == Mode::kOff; },
     {Route::kNccl, "off", "TRUESUM_MODE is off"}},
    {[](const Case& c) { return NeverRounds(c.op); },
     {Route::kNccl, "max_or_min", "max and min never round"}},
    {[](const Case& c) { return c.op == Op::kProd; },
     {Route::kNccl, "prod", "truesum computes sums and means, not products", true}},
    {[](const Case& c) { return !c.chosen; },
     {Route::kNccl, "not_chosen", "TRUESUM_TYPES does not name this type"}},
    {[](const Case& c) { return c.op == Op::kPreMulSum && !c.knows_scalar; },
     {Route::kNccl, "premul_sum", "truesum did not see this op being made", true}},
    {[](const Case& c) { return c.mode == Mode::kAudit; },
     {Route::kNccl, "audit", "TRUESUM_MODE is audit: NCCL computes and truesum samples"}},
    {[](const Case& c) { return c.topology == Topology::kTooManyRanks; },
     {Route::kNccl, "too_many_ranks", "the exact sum holds for at most 4096 ranks", true}},
    {[](const Case& c) { return c.topology == Topology::kOneRank; },
     {Route::kCopy, "one_rank", "one rank has nothing to add"}},
    {[](const Case& c) { return AtomicPeers(c) && !AddsAtomically(c.type, c.op); },
     {Route::kPeerExact, "not_atomic", "only unscaled bf16 and fp16 are added atomically"}},
    {[](const Case& c) { return AtomicPeers(c) && c.capability == Capability::kNativeAtomics; },
     {Route::kPeerNativeAtomics, "native", "all ranks have the atomic instruction"}},
    {[](const Case& c) { return AtomicPeers(c) && c.capability == Capability::kCasAtomics; },
     {Route::kPeerCasAtomics, "cas",
      "a rank is a host or older than sm_90, or TRUESUM_ATOMICS is cas"}},
    {[](const Case& c) { return AtomicPeers(c); },
     {Route::kPeerExact, "no_link_atomics", "a link between two GPUs has no atomics"}},
    {[](const Case& c) { return c.topology == Topology::kPeerMemory; },
     {Route::kPeerExact, "peer_memory", "the ranks reach each other's memory"}},
    {[](const Case& c) { return c.topology == Topology::kHostMemory; },
     {Route::kHostExact, "host_memory", "the ranks share pinned host memory"}},
    {[](const Case& c) { return c.topology == Topology::kNoPeerMemory; },
     {Route::kNetworkExact, "no_peer_memory", "without shared memory, NCCL moves the bytes"}},
    {[](const Case& c) { return c.mode == Mode::kExact; },
     {Route::kNetworkExact, "exact_across_nodes", "exact node sums cross the network"}},
    {[](const Case&) { return true; },
     {Route::kNetworkFp32, "node_sums", "node sums cross the network as fp32"}},
};
static_assert(std::size(kRows) == kSupportRows);

constexpr auto kDecisions = [] {
  std::array<Decision, kSupportRows + 1> all = {};
  all.back() = {Route::kNccl, "cannot_run", "truesum cannot run on some rank", true, kSupportRows};
  for (int row = 0; row < kSupportRows; ++row) {
    all[row] = kRows[row].decision;
    all[row].row = row;
  }
  return all;
}();

// Takes the next digit of `number`, whose base is the number of names, and prints its name.
template <class Enum, class Names>
Enum Take(const Names& names, size_t* number, std::string* line) {
  const size_t digit = *number % std::size(names);
  *number /= std::size(names);
  line->append(names[digit]).push_back('\t');
  return static_cast<Enum>(digit);
}

}  // namespace

const char* Name(Route route) { return kRouteNames[static_cast<int>(route)]; }

const Decision& Decide(const Case& asked) {
  int row = 0;
  while (!kRows[row].applies(asked)) ++row;
  return kDecisions[row];
}

const Decision& DecisionAt(int row) { return kDecisions[row]; }

std::string SupportTable() {
  std::string table = "collective\top\ttype\tmode\tcapability\ttopology\troute\treason\n";
  for (size_t index = 0;; ++index) {
    size_t number = index;
    std::string line;
    const Decision decision = Decide(
        {Take<Collective>(kCollectiveNames, &number, &line), Take<Op>(kOpNames, &number, &line),
         Take<Type>(kTypeNames, &number, &line), Take<Mode>(kModeNames, &number, &line), true, true,
         Take<Capability>(kCapabilityNames, &number, &line),
         Take<Topology>(kTopologyNames, &number, &line)});
    if (number != 0) return table;
    table += fmt::format("{}{}\t{}\n", line, Name(decision.route), decision.reason);
  }
}

}  // namespace truesum
