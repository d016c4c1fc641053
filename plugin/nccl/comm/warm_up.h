// NCCL connects the ranks, allocates its buffers and enlarges the GPU's stacks at a communicator's
// first collective, and the host waits for the other ranks meanwhile. Programs make a first sum to
// get that over with. So when truesum takes that sum, NCCL gets one of the same shape on zeros.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_WARM_UP_H_
#define TRUESUM_PLUGIN_NCCL_COMM_WARM_UP_H_

#include <optional>

#include "plugin/nccl/library/library.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

// Collective. If any rank has no `first_sum`, no rank does anything. The sum is only enqueued, and
// `zeros` must outlive it. With `secret`, its shape does not go through `allgather`.
Status WarmNcclUp(const Library& nccl, ncclComm_t comm, Team& team, const Allgather& allgather,
                  const std::optional<Call>& first_sum, bool secret, Memory* zeros);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_WARM_UP_H_
