#include "kernels/algorithms/direct.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kDirect>(int variant, int ranks) {
  return EntryOfAlgorithm<Direct, Kernel::kDirect>(variant, ranks);
}
}  // namespace truesum
