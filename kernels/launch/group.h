// The entry for a group of sums; see entries.h.

#ifndef TRUESUM_KERNELS_LAUNCH_GROUP_H_
#define TRUESUM_KERNELS_LAUNCH_GROUP_H_

#include "kernels/group/group_job.h"
#include "kernels/launch/entries.h"

namespace truesum {

template <Backend kBackend>
const void* GroupEntry(int ranks);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_GROUP_H_
