// The one table that says who computes a reduction, and why.

#ifndef TRUESUM_PLUGIN_PLAN_SUPPORT_H_
#define TRUESUM_PLUGIN_PLAN_SUPPORT_H_

#include <cstdint>
#include <string>

#include "kernels/arithmetic/types.h"
#include "plugin/base/settings.h"
#include "plugin/plan/call.h"

namespace truesum {

// Stands for every type that truesum does not sum. The counters have fp64 in its place.
constexpr auto kOtherType = static_cast<Type>(kTypeCount);

// What all ranks, and all links between them, can do.
enum class Capability : uint8_t { kNativeAtomics, kCasAtomics, kNoAtomics };

enum class Topology : uint8_t {
  kOneRank,
  kPeerMemory,    // One node, whose ranks reach each other's memory.
  kNoPeerMemory,  // One node whose ranks share no memory, or several nodes of one rank each.
  kSharedNodes,   // Several nodes, at least one with several ranks.
  kTooManyRanks,
  kHostMemory,  // One node, whose ranks share pinned host memory.
};

enum class Route : uint8_t {
  kNccl,
  kCopy,
  kPeerExact,
  kPeerNativeAtomics,
  kPeerCasAtomics,
  kNetworkExact,
  kNetworkFp32,
  kHostExact,
};
const char* Name(Route route);

struct Case {
  Collective collective;
  Op op;
  Type type;
  Mode mode;
  bool chosen = true;        // TRUESUM_TYPES names the type.
  bool knows_scalar = true;  // If there is one.
  // Set-up finds these two. They only choose among truesum's routes, unless ranks are too many.
  Capability capability = Capability::kNoAtomics;
  Topology topology = Topology::kOneRank;
};

struct Decision {
  Route route;
  const char* key;  // A short name for the reason.
  const char* reason;
  bool breaks_promise =
      false;  // NCCL may misround the result, although the user asked for truesum.
  int row = 0;
};

constexpr int kSupportRows = 18;

const Decision& Decide(const Case& asked);
const Decision& DecisionAt(int row);

// The decision for a sum that the table gives to truesum, when set-up has found that truesum cannot
// run on some rank. It follows the table's rows.
inline const Decision& CannotRun() { return DecisionAt(kSupportRows); }

// The decision for a sum of a type that TRUESUM_TYPES leaves out.
inline const Decision& NotChosen() {
  return Decide({Collective::kAllReduce, Op::kSum, Type::kBf16, Mode::kExact, false});
}

// How a team computes its sums and means. A team exists to compute, so in the modes that leave the
// results to someone else it computes exactly.
inline const Decision& RouteOfSums(Mode mode, Capability capability, Topology topology) {
  return Decide({Collective::kAllReduce, Op::kSum, Type::kBf16,
                 Computes(mode) ? mode : Mode::kExact, true, true, capability, topology});
}

// Whether TRUESUM_MODE=atomic applies to such a sum. The others stay exact.
constexpr bool AddsAtomically(Type type, Op op) {
  return InfoOf(type).has_atomics && op != Op::kPreMulSum;
}

// Every case of a chosen type, as truesum_support_table documents.
std::string SupportTable();

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_SUPPORT_H_
