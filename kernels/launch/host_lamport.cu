#include "kernels/algorithms/host_lamport.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* HostLamportEntry<kThisBackend>(int ranks) {
  return EntryOfVariant<HostLamport, Kernel::kOneShot, kGenericVariant>(ranks);
}
}  // namespace truesum
