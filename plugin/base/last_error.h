// The edge of a C API: no exception leaves it, and the cause of a failure is kept for the thread.
// Each shared library has its own copy.

#ifndef TRUESUM_PLUGIN_BASE_LAST_ERROR_H_
#define TRUESUM_PLUGIN_BASE_LAST_ERROR_H_

#include "plugin/base/status.h"

namespace truesum {

// This is not a std::string, so that it still works while the thread's destructors run.
inline thread_local char last_error[1024];

template <class Body>
truesum_status Guarded(Body body) noexcept {
  const Status status = Catching(body);
  if (!status.ok()) CopyText(status.message, last_error);
  return status.code == kOutOfGpuMemory ? TRUESUM_CUDA_ERROR : status.code;
}

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_LAST_ERROR_H_
