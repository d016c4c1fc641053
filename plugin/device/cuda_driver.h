// CUDA's errors as statuses, and the driver functions that the runtime does not wrap. They are
// looked up at run time, so that the library also loads on a machine without a driver.

#ifndef TRUESUM_PLUGIN_DEVICE_CUDA_DRIVER_H_
#define TRUESUM_PLUGIN_DEVICE_CUDA_DRIVER_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "plugin/base/status.h"

namespace truesum {

#define TRUESUM_DRIVER_FUNCTIONS(X)  \
  X(cuCtxGetCurrent)                 \
  X(cuCtxSetCurrent)                 \
  X(cuDeviceGet)                     \
  X(cuDeviceGetAttribute)            \
  X(cuDevicePrimaryCtxRetain)        \
  X(cuDriverGetVersion)              \
  X(cuGetErrorString)                \
  X(cuGraphAddKernelNode)            \
  X(cuGraphExecKernelNodeSetParams)  \
  X(cuGraphKernelNodeCopyAttributes) \
  X(cuGraphKernelNodeGetParams)      \
  X(cuMemAddressFree)                \
  X(cuMemAddressReserve)             \
  X(cuMemCreate)                     \
  X(cuMemExportToShareableHandle)    \
  X(cuMemGetAllocationGranularity)   \
  X(cuMemHostRegister)               \
  X(cuMemImportFromShareableHandle)  \
  X(cuMemMap)                        \
  X(cuMemRelease)                    \
  X(cuMemSetAccess)                  \
  X(cuMemUnmap)                      \
  X(cuMemsetD32Async)

struct Driver {
#define TRUESUM_FIELD(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TRUESUM_DRIVER_FUNCTIONS(TRUESUM_FIELD)
#undef TRUESUM_FIELD
  Status status;  // The functions are usable only if this is ok.
};

const Driver& Cu();

// Fails if the driver is too old for truesum.
Status CheckDriverVersion();

Status CudaFailure(cudaError_t error, const char* call);
Status CudaFailure(CUresult error, const char* call);

#define TRUESUM_CUDA(call)                                                   \
  do {                                                                       \
    const auto cuda_result = (call);                                         \
    if (cuda_result != 0) return ::truesum::CudaFailure(cuda_result, #call); \
  } while (false)

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_CUDA_DRIVER_H_
