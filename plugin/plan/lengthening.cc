#include "plugin/plan/lengthening.h"

#include <algorithm>
#include <utility>

namespace truesum {

int Lengthening::BitsAt(int type, uint64_t call) const {
  int bits = 0;
  for (const Change& change : types_[type].changes) {
    if (call - change.first < change.calls) bits = std::max(bits, change.bits);
  }
  return bits;
}

// An overflow takes about as long as a hundred pieces do, so one in a thousand is let pass.
bool Lengthening::NoteOverflow(Type type, int needed_bits, uint32_t piece) {
  constexpr int64_t kPiecesPerOverflow = 1000;
  constexpr int64_t kMostDebt = 3 * kPiecesPerOverflow;
  constexpr int kSpareBits = 2;
  OfType& own = types_[static_cast<int>(type)];
  own.debt = std::max<int64_t>(own.debt - (piece - std::exchange(own.last_piece, piece)), 0);
  own.needed_bits = std::max(own.debt == 0 ? 0 : own.needed_bits, needed_bits);
  own.debt += kPiecesPerOverflow;
  if (own.debt <= kMostDebt) return false;
  own.debt = 0;
  // The overflow may be that of a graph, or of a call from before the latest change.
  const uint64_t next = own.changes.empty() ? calls_ : std::max(calls_, own.changes.back().first);
  if (own.needed_bits > BitsAt(static_cast<int>(type), next))
    own.wished_bits = std::max(own.wished_bits, own.needed_bits + kSpareBits);
  return true;
}

bool Lengthening::wishes() const {
  return std::any_of(types_.begin(), types_.end(),
                     [](const OfType& own) { return own.wished_bits != 0; });
}

Lengthening::Vote Lengthening::TakeVote() {
  Vote vote = {calls_, {}};
  for (int type = 0; type < kTypeCount; ++type)
    vote.bits[type] = std::exchange(types_[type].wished_bits, 0);
  return vote;
}

void Lengthening::Adopt(const std::vector<Vote>& votes) {
  constexpr uint64_t kLongestCalls = uint64_t{1} << 40;
  constexpr uint32_t kMostBits = 1024;  // All addends take fewer.
  uint64_t first = 0;
  for (const Vote& vote : votes) first = std::max(first, vote.calls);
  for (int type = 0; type < kTypeCount; ++type) {
    uint32_t wished = 0;
    for (const Vote& vote : votes) wished = std::max(wished, vote.bits[type]);
    if (wished == 0) continue;
    std::vector<Change>& changes = types_[type].changes;
    Change change = {first, kShortestCalls, static_cast<int>(std::min(wished, kMostBits))};
    if (!changes.empty()) {
      const Change& last = changes.back();
      const uint64_t since = first - last.first;
      if (since < 2 * last.calls)
        change.calls = std::min(last.calls * (since < last.calls ? 1 : 4), kLongestCalls);
    }
    const auto over = [&](const Change& one) { return one.first + one.calls <= calls_; };
    changes.erase(std::remove_if(changes.begin(), changes.end(), over), changes.end());
    changes.push_back(change);
    if (types_[type].wished_bits <= change.bits) types_[type].wished_bits = 0;
  }
}

}  // namespace truesum
