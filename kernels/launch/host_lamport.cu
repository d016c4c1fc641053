#include "kernels/algorithms/host_lamport.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* HostLamportEntry<kThisBackend>(int variant, int ranks) {
  // Both generic rows have the pipeline, which stands in for this algorithm in the table.
  if (variant == kAnyAddendsVariant)
    return EntryOfVariant<HostLamport, Kernel::kPipeline, kAnyAddendsVariant>(ranks);
  return EntryOfVariant<HostLamport, Kernel::kPipeline, kGenericVariant>(ranks);
}
}  // namespace truesum
