#include "plugin/report/counters.h"

#include "plugin/base/environment.h"
#include "plugin/base/type_names.h"

namespace truesum {
namespace {

std::atomic<UnchosenCounts::Table*> unchosen_tables{nullptr};

template <size_t kRows, size_t kColumns>
Total AddUp(const Traffic (&table)[kRows][kColumns], TypeSet types, int wanted) {
  Total total;
  for (size_t type = 0; type < kRows; ++type) {
    for (int column = 0; column < int{kColumns}; ++column) {
      if ((types >> type & 1) != 0 && (wanted == kAny || wanted == column))
        total += table[type][column];
    }
  }
  return total;
}

int RowOf(Type type, Op op, bool chosen) {
  return Decide({Collective::kAllReduce, op, type, GlobalSettings().shared.mode, chosen}).row;
}

Total Unchosen(Type type, Op op, int row) {
  Total total;
  if (row != kAny && row != RowOf(type, op, /*chosen=*/false)) return total;
  for (const auto* table = unchosen_tables.load(); table != nullptr; table = table->next)
    total += table->traffic[static_cast<int>(type)][static_cast<int>(op)];
  return total;
}

}  // namespace

UnchosenCounts::UnchosenCounts() : table_(unchosen_tables) {
  while (table_ != nullptr && table_->in_use.exchange(true)) table_ = table_->next;
  if (table_ != nullptr) return;
  table_ = new Table;
  while (!unchosen_tables.compare_exchange_weak(table_->next, table_)) continue;
}

Total Taken(TypeSet types, int collective) { return AddUp(counters.taken, types, collective); }

Total Forwarded(TypeSet types, int row) {
  Total total = AddUp(counters.forwarded, types, row);
  for (int type = 0; type <= kTypeCount; ++type) {
    for (size_t op = 0; op < std::size(kOpNames) && (types >> type & 1) != 0; ++op)
      total += Unchosen(static_cast<Type>(type), static_cast<Op>(op), row);
  }
  return total;
}

Total ForwardedSums(Type type, int row) {
  // Among the chosen types, the other ops have rows of their own.
  const bool of_sums = row != RowOf(type, Op::kMax, true) && row != RowOf(type, Op::kProd, true);
  Total total = of_sums ? AddUp(counters.forwarded, SetOf(type), row) : Total{};
  for (const Op op : {Op::kSum, Op::kAvg, Op::kPreMulSum}) total += Unchosen(type, op, row);
  return total;
}

Status ReadCounter(const std::string& name, uint64_t* value) {
  bool known = false;
  *value = 0;
  const auto offer = [&](const std::string& what, const auto& traffic) {
    if (name != "calls." + what && name != "bytes." + what) return;
    known = true;
    *value += name[0] == 'c' ? traffic.calls : traffic.bytes;
  };
  offer("taken", Taken(kAllTypes));
  for (int i = 0; i < int{std::size(kCollectiveNames)}; ++i)
    offer(kCollectiveNames[i], Taken(kAllTypes, i));
  for (size_t i = 0; i < std::size(counters.algorithms); ++i) {
    offer(kAlgorithmNames[i], counters.algorithms[i]);
  }
  for (size_t i = 0; i < std::size(counters.tiers); ++i) offer(kTierNames[i], counters.tiers[i]);
  for (const TypeName& spelling : kTypeSpellings) offer(spelling.name, Taken(spelling.types));
  for (const Traffic& audited : counters.audited) offer("audited", audited);
  offer("forwarded", Forwarded(GlobalSettings().shared.types));
  offer("not_chosen", Forwarded(kAllTypes, NotChosen().row));
  offer("sent", counters.sent);
  offer("sent_between_nodes", counters.sent_between_nodes);
  offer("overflow", counters.overflow);
  offer("scratch", counters.scratch);
  if (known) return {};
  return InvalidArgument("there is no counter \"{}\"; truesum.h lists them", name);
}

}  // namespace truesum
