#include "plugin/device/cuda_driver.h"

#include <cstring>

#include "kernels/machine/driver.h"

namespace truesum {
namespace {

Status Failure(const char* call, const char* cause, bool out_of_memory) {
  const char* name = strncmp(call, "Cu().", 5) == 0 ? call + 5 : call;
  return {out_of_memory ? kOutOfGpuMemory : TRUESUM_CUDA_ERROR,
          fmt::format("CUDA: {} failed: {}", std::string_view(name, strcspn(name, "(")), cause)};
}

Status Load(Driver* driver) {
  if (FindInDriver("cuDriverGetVersion") == nullptr)
    return {TRUESUM_CUDA_ERROR, "there is no driver for CUDA 12 or later"};
#define TRUESUM_FETCH(name)                                                     \
  driver->name = reinterpret_cast<decltype(driver->name)>(FindInDriver(#name)); \
  if (driver->name == nullptr) return {TRUESUM_CUDA_ERROR, "the CUDA driver lacks " #name};
  TRUESUM_DRIVER_FUNCTIONS(TRUESUM_FETCH)
#undef TRUESUM_FETCH
  return {};
}

}  // namespace

Status CheckDriverVersion() {
  constexpr int kOldestDriver = 12030;  // It has the graph edges that overlapping launches make.
  int version = 0;
  TRUESUM_CUDA(Cu().cuDriverGetVersion(&version));
  if (version >= kOldestDriver) return {};
  return {TRUESUM_CUDA_ERROR,
          fmt::format("the driver is for CUDA {}.{}, and truesum needs 12.3 or later",
                      version / 1000, version % 1000 / 10)};
}

const Driver& Cu() {
  static const Driver* driver = [] {
    auto* loaded = new Driver;
    loaded->status = Load(loaded);
    return loaded;
  }();
  return *driver;
}

Status CudaFailure(cudaError_t error, const char* call) {
  return Failure(call, cudaGetErrorString(error), error == cudaErrorMemoryAllocation);
}

Status CudaFailure(CUresult error, const char* call) {
  const char* cause = "unknown error";
  return Failure(call, Cu().cuGetErrorString(error, &cause) == CUDA_SUCCESS ? cause : "unknown",
                 error == CUDA_ERROR_OUT_OF_MEMORY);
}

}  // namespace truesum
