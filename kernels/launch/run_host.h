// Runs jobs on the calling thread, whatever its floating-point environment.

#ifndef TRUESUM_KERNELS_LAUNCH_RUN_HOST_H_
#define TRUESUM_KERNELS_LAUNCH_RUN_HOST_H_

#include "kernels/group/group_job.h"
#include "kernels/local/local_job.h"
#include "kernels/network/network_job.h"
#include "kernels/norm/norm_host.h"
#include "kernels/protocol/job.h"

namespace truesum {

void RunOnHost(const Job& job);
void RunOnHost(const GroupJob& job);
void RunOnHost(const NetworkJob& job);
void RunOnHost(const LocalJob& job);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_RUN_HOST_H_
