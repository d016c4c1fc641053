#include "kernels/algorithms/pipeline.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* MixedPipelineEntry<kThisBackend>(int variant, int ranks) {
  return WithKernelJob(variant, ranks, [](auto* job) -> const void* {
    using J = std::remove_pointer_t<decltype(job)>;
    if constexpr (kVariants[J::kRow].Has(Kernel::kPipeline) && kCanMixStages<J>)
      return EntryOf<Pipeline<J, /*kMixesStages=*/true>, J>();
    return nullptr;
  });
}
}  // namespace truesum
