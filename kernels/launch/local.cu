#include "kernels/launch/instantiate.h"
#include "kernels/local/local.h"

namespace truesum {
template <>
const void* LocalEntry<kThisBackend>(Type type) {
  return WithConstant<kTypeCount>(
      type, [](auto t) { return EntryOf<Local<FormatOf<decltype(t)::value>>, LocalJob>(); });
}
}  // namespace truesum
