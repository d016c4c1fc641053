#include "kernels/algorithms/layer_shots.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kLayerTwoShot>(int variant, int ranks) {
  return EntryOfAlgorithm<LayerTwoShot, Kernel::kLayerTwoShot>(variant, ranks);
}
}  // namespace truesum
