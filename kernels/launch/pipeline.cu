#include "kernels/algorithms/pipeline.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kPipeline>(int variant, int ranks) {
  return EntryOfAlgorithm<Pipeline>(variant, ranks);
}
}  // namespace truesum
