#include "kernels/algorithms/board.h"
#include "kernels/launch/unit.h"

namespace truesum {
template <Backend kBackend>
const void* BoardEntry(int ranks) {
  return WithWidth(ranks, [](auto width) {
    using Code = Board<AnyFormat, decltype(width)::value>;
    return reinterpret_cast<const void*>(&Entry<kBackend, Code, Job>);
  });
}
template const void* BoardEntry<kThisBackend>(int ranks);
}  // namespace truesum
