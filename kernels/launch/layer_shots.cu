#include "kernels/algorithms/layer_shots.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kLayerShots>(int variant, int ranks) {
  return EntryOfAlgorithm<LayerShots, Kernel::kLayerShots>(variant, ranks);
}
}  // namespace truesum
