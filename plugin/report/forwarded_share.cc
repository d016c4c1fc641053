#include "plugin/report/forwarded_share.h"

#include <string>

#include "plugin/base/log.h"
#include "plugin/report/counters.h"

namespace truesum {
namespace {

// A share that is neither none nor all must not be rounded to either.
std::string Percentage(uint64_t part, uint64_t whole) {
  if (part == whole) return "100%";
  const auto tenths =
      static_cast<int>(1000 * static_cast<double>(part) / static_cast<double>(whole));
  return tenths == 0 ? "under 0.1%" : fmt::format("{}.{}%", tenths / 10, tenths % 10);
}

}  // namespace

bool LogForwardedShare(int rank) {
  Total forwarded;
  std::string reasons;
  for (int row = 0; row <= kSupportRows; ++row) {
    std::string types;
    for (int type = 0; type <= kTypeCount; ++type) {
      const Total sums = ForwardedSums(static_cast<Type>(type), row);
      if (sums.bytes == 0) continue;
      forwarded += sums;
      types.append(types.empty() ? "" : ", ").append(CountedName(type));
    }
    if (types.empty()) continue;
    reasons += (reasons.empty() ? "" : "; ") + types + " (" + DecisionAt(row).reason + ")";
  }
  if (reasons.empty()) return false;

  Total all = Taken(kAllTypes);
  all += forwarded;
  const std::string text = fmt::format(
      "NCCL computed {} of {} floating-point sums, {} of the calls and {} of the bytes: {}",
      forwarded.calls, all.calls, Percentage(forwarded.calls, all.calls),
      Percentage(forwarded.bytes, all.bytes), reasons);
  // A reason that is a fault has had its own warning.
  LogNote(rank, text);
  return true;
}

}  // namespace truesum
