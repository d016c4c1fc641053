#include "kernels/algorithms/pipeline.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kPipeline>(int variant, int ranks) {
  return EntryOfAlgorithm<Pipeline, Kernel::kPipeline>(variant, ranks);
}
}  // namespace truesum
