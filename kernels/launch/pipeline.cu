#include "kernels/algorithms/pipeline.h"
#include "kernels/launch/unit.h"

namespace truesum {
template <class Format, int kWidth>
struct CodeOf<Kernel::kPipeline, Format, kWidth> : Pipeline<Format, kWidth> {};
template const void* CollectiveEntry<kThisBackend, kThisIsGeneral, Kernel::kPipeline>(int ranks);
}  // namespace truesum
