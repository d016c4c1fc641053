#include "kernels/group/group_shots.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* GroupEntry<kThisBackend>(int variant, int ranks) {
  return WithKernelJob(variant, ranks, [](auto* job) -> const void* {
    using J = std::remove_pointer_t<decltype(job)>;
    static_assert(sizeof(GroupJobOf<J>) == sizeof(GroupJob));
    if constexpr (ServesGroups(J::kRow)) return EntryOf<GroupShots<J>, GroupJobOf<J>>();
    return nullptr;
  });
}
}  // namespace truesum
