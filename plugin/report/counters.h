// What this process has done, for truesum_counter and the summary.

#ifndef TRUESUM_PLUGIN_REPORT_COUNTERS_H_
#define TRUESUM_PLUGIN_REPORT_COUNTERS_H_

#include <atomic>
#include <cstdint>
#include <iterator>
#include <string>

#include "plugin/plan/planner.h"
#include "plugin/plan/support.h"

namespace truesum {

struct Traffic {
  std::atomic<uint64_t> calls;
  std::atomic<uint64_t> bytes;

  void Add(uint64_t call_bytes) {
    calls.fetch_add(1, std::memory_order_relaxed);
    bytes.fetch_add(call_bytes, std::memory_order_relaxed);
  }
};

// The first index of each table is a type.
struct Counters {
  Traffic taken[kTypeCount][std::size(kCollectiveNames)];
  Traffic forwarded[kTypeCount][kSupportRows + 1];  // By the row of the decision.
  Traffic audited[kTypeCount];
  Traffic algorithms[std::size(kAlgorithmNames)];
  Traffic tiers[std::size(kTierNames)];
  Traffic sent;
  Traffic sent_between_nodes;
  Traffic overflow;  // A call is a row here.
  Traffic scratch;
};

inline Counters counters;

// Counts one communicator's reductions of types that are not chosen. A job may do nothing else, so
// this avoids locked instructions: only one thread at a time may add.
class UnchosenCounts {
 public:
  UnchosenCounts();
  ~UnchosenCounts() { table_->in_use.store(false, std::memory_order_release); }
  UnchosenCounts(const UnchosenCounts&) = delete;
  UnchosenCounts& operator=(const UnchosenCounts&) = delete;

  // Returns how many such calls came before. `type` may be kOtherType.
  uint64_t Add(Type type, Op op, uint64_t bytes) {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    Traffic& traffic = table_->traffic[static_cast<int>(type)][static_cast<int>(op)];
    traffic.calls.store(traffic.calls.load(kRelaxed) + 1, kRelaxed);
    traffic.bytes.store(traffic.bytes.load(kRelaxed) + bytes, kRelaxed);
    return added_++;
  }

  // Tables form a list that only grows, so that readers need no lock. A table that is no longer in
  // use keeps its counts, and goes to the next communicator.
  struct Table {
    Traffic traffic[kTypeCount + 1][std::size(kOpNames)] = {};
    std::atomic<bool> in_use{true};
    Table* next = nullptr;
  };

 private:
  Table* table_;
  uint64_t added_ = 0;
};

struct Total {
  uint64_t calls = 0;
  uint64_t bytes = 0;

  template <class Counts>
  Total& operator+=(const Counts& traffic) {
    calls += traffic.calls;
    bytes += traffic.bytes;
    return *this;
  }
};

// Each of these adds up some types' counts, for one collective or row, or for all if that is kAny.
constexpr int kAny = -1;
Total Taken(TypeSet types, int collective = kAny);
Total Forwarded(TypeSet types, int row = kAny);

// Counts only sums, means and scaled sums. `type` may be kOtherType.
Total ForwardedSums(Type type, int row);

inline const char* CountedName(int type) { return type < kTypeCount ? kTypes[type].name : "fp64"; }

Status ReadCounter(const std::string& name, uint64_t* value);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_COUNTERS_H_
