// The line that NCCL would have logged for a sum, had truesum not taken it.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_SUM_LOG_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_SUM_LOG_H_

#include "plugin/nccl/calls/reductions.h"

namespace truesum::nccl {

// Scripts parse NCCL's lines, so this one has the very same shape. NCCL does not tell its count of
// operations, so opCount counts the communicator's sums that truesum has taken.
void LogSum(const Request& request, const CommunicatorPtr& comm);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_SUM_LOG_H_
