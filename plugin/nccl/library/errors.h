// Between truesum's statuses and NCCL's results.

#ifndef TRUESUM_PLUGIN_NCCL_LIBRARY_ERRORS_H_
#define TRUESUM_PLUGIN_NCCL_LIBRARY_ERRORS_H_

#include "plugin/base/status.h"
#include "plugin/nccl/library/library.h"

namespace truesum::nccl {

// Ok for ncclSuccess; otherwise a status that ToResult turns back into `result`.
Status FromResult(const Library& nccl, ncclResult_t result, const char* what);
Status WithResult(ncclResult_t result, std::string message);
bool IsNcclResult(const Status& status);

// What ncclCommGetAsyncError says of the communicator.
inline ncclResult_t StateOf(const Library& nccl, ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = nccl.ncclCommGetAsyncError(comm, &state);
  return asked == ncclSuccess ? state : asked;
}

// Waits for a non-blocking communicator to finish what `result` says that it has started. `state`
// asks NCCL, unless it gives a reason to stop.
Status Completed(const Library& nccl, ncclResult_t result, const char* what,
                 const std::function<Status(ncclResult_t*)>& state);

// Makes the end of this thread's open group discard its calls. NCCL has no function for that: it
// discards a group only after one of its calls has failed, and ncclGroupSimulateEnd still connects
// ranks, creates communicators and launches a non-blocking group. So this makes the most harmless
// failing call, on a null communicator, which NCCL rejects before it touches anything else.
inline void CancelOpenGroup(const Library& nccl) {
  nccl.ncclAllGather(nullptr, nullptr, 0, ncclUint8, nullptr, nullptr);
}

inline Status Stopped() { return {TRUESUM_ABORTED, "the communicator was aborted or revoked"}; }

ncclResult_t ToResult(const Status& status);

// ToResult, also keeping a failure's text for ncclGetLastError and logging it once.
ncclResult_t Report(const Status& status, int rank = -1);

// Like NCCL's, the last error belongs to the process. Null if the last one was NCCL's own.
const char* OwnLastError();
void ForgetOwnLastError();

inline bool Failed(ncclResult_t result) {
  return result != ncclSuccess && result != ncclInProgress;
}

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_LIBRARY_ERRORS_H_
