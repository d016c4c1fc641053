#include "kernels/launch/unit.h"
#include "kernels/network/gather.h"
#include "kernels/network/scatter.h"
#include "kernels/network/sum.h"

namespace truesum {
template <Backend kBackend>
const void* NetworkEntry(NetworkJob::Stage stage, Type type) {
  if (stage == NetworkJob::Stage::kScatter)
    return reinterpret_cast<const void*>(&Entry<kBackend, Scatter, NetworkJob>);
  if (stage == NetworkJob::Stage::kGather)
    return reinterpret_cast<const void*>(&Entry<kBackend, Gather, NetworkJob>);
  return WithConstant<kTypeCount>(type, [](auto t) {
    using Code = SumOfRows<General<FormatOf<decltype(t)::value>>>;
    return reinterpret_cast<const void*>(&Entry<kBackend, Code, NetworkJob>);
  });
}
template const void* NetworkEntry<kThisBackend>(NetworkJob::Stage stage, Type type);
}  // namespace truesum
