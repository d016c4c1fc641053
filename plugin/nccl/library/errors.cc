#include "plugin/nccl/library/errors.h"

#include <cstring>
#include <mutex>

#include "plugin/base/log.h"
#include "plugin/base/poll.h"

namespace truesum::nccl {
namespace {

std::mutex last_error_mutex;
char last_error[1024];

}  // namespace

Status WithResult(ncclResult_t result, std::string message) {
  return {kFirstNcclCode + result, std::move(message)};
}

bool IsNcclResult(const Status& status) { return status.code >= kFirstNcclCode; }

Status FromResult(const Library& nccl, ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return {};
  const char* detail = nccl.ncclGetLastError == nullptr ? "" : nccl.ncclGetLastError(nullptr);
  return WithResult(result, fmt::format("{}: {}{}{}", what, nccl.ncclGetErrorString(result),
                                        *detail == '\0' ? "" : ": ", detail));
}

Status Completed(const Library& nccl, ncclResult_t result, const char* what,
                 const std::function<Status(ncclResult_t*)>& state) {
  Status stop;
  const auto done = [&] {
    if (result == ncclInProgress) stop = state(&result);
    return result != ncclInProgress || !stop.ok();
  };
  // Each step of a sum across nodes may come here, so a short wait must not sleep.
  PollUntil(done, kNoLimit, std::chrono::milliseconds(1));
  return stop.ok() ? FromResult(nccl, result, what) : stop;
}

ncclResult_t ToResult(const Status& status) {
  if (IsNcclResult(status)) return static_cast<ncclResult_t>(status.code - kFirstNcclCode);
  switch (status.code) {
    case TRUESUM_SUCCESS:
      return ncclSuccess;
    case TRUESUM_INVALID_ARGUMENT:
      return ncclInvalidArgument;
    case TRUESUM_SYSTEM_ERROR:
      return ncclSystemError;
    case TRUESUM_CUDA_ERROR:
    case kOutOfGpuMemory:
      return ncclUnhandledCudaError;
    case TRUESUM_PEER_LOST:
    case TRUESUM_TIMED_OUT:
      return ncclRemoteError;
    default:
      return ncclInvalidUsage;
  }
}

ncclResult_t Report(const Status& status, int rank) {
  if (status.ok()) return ncclSuccess;
  {
    const std::lock_guard lock(last_error_mutex);
    *fmt::format_to_n(last_error, sizeof last_error - 1, "truesum: {}", status.message).out = '\0';
  }
  if (status.code != TRUESUM_ABORTED) LogOnce(LogLevel::kWarn, rank, status.message);
  return ToResult(status);
}

const char* OwnLastError() {
  thread_local char copy[sizeof last_error];
  const std::lock_guard lock(last_error_mutex);
  if (last_error[0] == '\0') return nullptr;
  memcpy(copy, last_error, sizeof copy);
  return copy;
}

void ForgetOwnLastError() {
  const std::lock_guard lock(last_error_mutex);
  last_error[0] = '\0';
}

}  // namespace truesum::nccl
