// When coded rows get longer, because their sums keep overflowing. A change lapses after many
// calls, so a few odd steps do not cost bytes for the rest of the job. If it is soon needed again,
// it lasts four times as long.

#ifndef TRUESUM_PLUGIN_PLAN_LENGTHENING_H_
#define TRUESUM_PLUGIN_PLAN_LENGTHENING_H_

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/arithmetic/types.h"

namespace truesum {

class Lengthening {
 public:
  static constexpr uint64_t kShortestCalls = 1024;

  // This is plain data, since it travels between ranks.
  struct Vote {
    uint64_t calls;                             // The rank has issued so many.
    std::array<uint32_t, kTypeCount + 1> bits;  // By type, what it wishes for, or 0.
  };

  // Counts a call, and returns the least bits for each element of its rows.
  int NextCall(Type type) { return BitsAt(static_cast<int>(type), calls_++); }

  // Returns whether overflow has become frequent. `piece` counts those of all types.
  bool NoteOverflow(Type type, int needed_bits, uint32_t piece);
  bool wishes() const;

  // No call may be counted between these two. The second takes the votes of all ranks.
  Vote TakeVote();
  void Adopt(const std::vector<Vote>& votes);

 private:
  // It holds for so many calls from the first on.
  struct Change {
    uint64_t first;
    uint64_t calls;
    int bits;
  };
  struct OfType {
    std::vector<Change> changes;
    uint32_t last_piece = 0;
    int64_t debt = 0;  // In pieces without overflow.
    int needed_bits = 0;
    int wished_bits = 0;
  };

  int BitsAt(int type, uint64_t call) const;

  uint64_t calls_ = 0;
  std::array<OfType, kTypeCount> types_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_LENGTHENING_H_
