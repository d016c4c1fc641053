// Waiting for a call that set-up has made on the program's communicator.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_AWAIT_NCCL_H_
#define TRUESUM_PLUGIN_NCCL_COMM_AWAIT_NCCL_H_

#include "plugin/nccl/library/errors.h"
#include "plugin/team/failure.h"

namespace truesum::nccl {

// Waits while `result` is ncclInProgress. Once the team has failed, as it does when it is aborted,
// the communicator is not touched again.
inline Status AwaitNccl(const Library& nccl, ncclComm_t comm, const Failure& failure,
                        ncclResult_t result) {
  return Completed(nccl, result, "setting up through NCCL", [&](ncclResult_t* state) -> Status {
    TRUESUM_TRY(failure.Get());
    *state = StateOf(nccl, comm);
    return {};
  });
}

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_AWAIT_NCCL_H_
