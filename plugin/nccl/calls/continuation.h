// Work that follows a call of NCCL's and waits for other ranks. One thread may drive several ranks,
// so the continuations of a group run at the same time.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_CONTINUATION_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_CONTINUATION_H_

#include <functional>
#include <vector>

#include "plugin/nccl/comm/communicator.h"

namespace truesum::nccl {

struct Continuation {
  // The communicator that the program asks whether the call is done. If it is non-blocking, the
  // continuation runs in the background and keeps it busy.
  CommunicatorPtr owner;
  // If the status that it is given is a failure, the work must not wait for other ranks.
  std::function<void(const Status&)> work;
  // Whether ncclSuccess tells the program that the call is done, even without blocking.
  bool done_on_success = false;
};

// `result` is that of the call or the group that the continuations follow.
void RunContinuations(const Library& nccl, const std::vector<Continuation>& continuations,
                      ncclResult_t result);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_CONTINUATION_H_
