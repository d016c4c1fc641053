#include "kernels/algorithms/layer_shots.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kLayerOneShot>(int variant, int ranks) {
  return EntryOfAlgorithm<LayerOneShot, Kernel::kLayerOneShot>(variant, ranks);
}
}  // namespace truesum
