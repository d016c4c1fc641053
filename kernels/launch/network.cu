#include "kernels/launch/instantiate.h"
#include "kernels/network/gather.h"
#include "kernels/network/scatter.h"
#include "kernels/network/sum.h"

namespace truesum {
template <>
const void* NetworkEntry<kThisBackend>(NetworkJob::Stage stage, Type type) {
  if (stage == NetworkJob::Stage::kScatter) return EntryOf<Scatter, NetworkJob>();
  if (stage == NetworkJob::Stage::kGather) return EntryOf<Gather, NetworkJob>();
  return WithConstant<kTypeCount>(
      type, [](auto t) { return EntryOf<SumOfRows<FormatOf<decltype(t)::value>>, NetworkJob>(); });
}
}  // namespace truesum
