#include "kernels/group/group_shot.h"
#include "kernels/launch/group.h"
#include "kernels/launch/instantiate.h"

namespace truesum {
template <>
const void* GroupEntry<kThisBackend>(int ranks) {
  return ranks <= 8 ? EntryOf<GroupShot<8>, GroupJob>()
                    : EntryOf<GroupShot<kMaxPeerRanks>, GroupJob>();
}
}  // namespace truesum
