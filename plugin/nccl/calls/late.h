// The sums of a batch that must wait until NCCL's group has ended; see batch.h.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_LATE_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_LATE_H_

#include <vector>

#include "plugin/nccl/calls/part.h"

namespace truesum::nccl {

// Under CUDA_LAUNCH_BLOCKING, a launch returns only when the GPU is idle. Sums can then run beside
// transfers only as branches of one graph. This says whether the parts are such a case.
bool NeedsOneGraph(const std::vector<Part>& parts);

// `forwarded` is the result of NCCL's group. This sets `*last` to the result of the transfers that
// were held back.
Status RunLate(const Library& nccl, std::vector<Part>& parts, ncclResult_t forwarded,
               ncclResult_t* last);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_LATE_H_
