#include "kernels/algorithms/two_shot.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kTwoShot>(int variant, int ranks) {
  return EntryOfAlgorithm<TwoShot, Kernel::kTwoShot>(variant, ranks);
}
}  // namespace truesum
