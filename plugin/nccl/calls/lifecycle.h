// Handlers for pausing and ending communicators, and for their errors, memory and windows. NCCL
// cannot see truesum's kernels, so whatever waits for or ends its own must reach these too.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_LIFECYCLE_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_LIFECYCLE_H_

#include "plugin/nccl/library/library.h"

namespace truesum::nccl {

ncclResult_t Revoke(const Library& nccl, decltype(&ncclCommRevoke) real, ncclComm_t handle,
                    int flags);
ncclResult_t Suspend(const Library& nccl, decltype(&ncclCommSuspend) real, ncclComm_t handle,
                     int flags);
ncclResult_t Resume(const Library& nccl, decltype(&ncclCommResume) real, ncclComm_t handle);
ncclResult_t MemStats(const Library& nccl, decltype(&ncclCommMemStats) real, ncclComm_t handle,
                      ncclCommMemStat_t stat, uint64_t* value);
ncclResult_t Finalize(const Library& nccl, decltype(&ncclCommFinalize) real, ncclComm_t handle);
ncclResult_t Destroy(const Library& nccl, decltype(&ncclCommDestroy) real, ncclComm_t handle);
ncclResult_t Abort(const Library& nccl, decltype(&ncclCommAbort) real, ncclComm_t handle);

ncclResult_t GetAsyncError(const Library& nccl, decltype(&ncclCommGetAsyncError) real,
                           ncclComm_t handle, ncclResult_t* error);
const char* GetLastError(const Library& nccl, decltype(&ncclGetLastError) real, ncclComm_t handle);

ncclResult_t WindowRegister(const Library& nccl, decltype(&ncclCommWindowRegister) real,
                            ncclComm_t handle, void* data, size_t bytes, ncclWindow_t* out,
                            int flags);
ncclResult_t WindowDeregister(const Library& nccl, decltype(&ncclCommWindowDeregister) real,
                              ncclComm_t handle, ncclWindow_t window);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_LIFECYCLE_H_
