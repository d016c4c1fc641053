#include "kernels/algorithms/host_lamport.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* PeerEntry<kThisBackend, Kernel::kHostLamport>(int variant, int ranks) {
  return EntryOfAlgorithm<HostLamport, Kernel::kHostLamport>(variant, ranks);
}
}  // namespace truesum
