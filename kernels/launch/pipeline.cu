#include "kernels/algorithms/pipeline.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <class J>
using PipelineInStages = Pipeline<J, /*kMixesStages=*/false>;

template <>
const void* PeerEntry<kThisBackend, Kernel::kPipeline>(int variant, int ranks) {
  return EntryOfAlgorithm<PipelineInStages, Kernel::kPipeline>(variant, ranks);
}
}  // namespace truesum
