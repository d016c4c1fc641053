#include "kernels/algorithms/one_shot.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kOneShot>(int variant, int ranks) {
  return EntryOfAlgorithm<OneShot, Kernel::kOneShot>(variant, ranks);
}
}  // namespace truesum
