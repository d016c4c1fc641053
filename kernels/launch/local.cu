#include "kernels/launch/unit.h"
#include "kernels/local/local.h"

namespace truesum {
template <Backend kBackend, bool kGeneral>
const void* LocalEntry([[maybe_unused]] Type type) {
  if constexpr (kGeneral) {
    return WithConstant<kTypeCount>(type, [](auto t) {
      using Code = Local<General<FormatOf<decltype(t)::value>>>;
      return reinterpret_cast<const void*>(&Entry<kBackend, Code, LocalJob>);
    });
  } else {
    return reinterpret_cast<const void*>(&Entry<kBackend, Local<PlainFormat>, LocalJob>);
  }
}
template const void* LocalEntry<kThisBackend, kThisIsGeneral>(Type type);
}  // namespace truesum
