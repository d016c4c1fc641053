// What all operators do with a truesum_where: check it, and run their job on the GPU.

#ifndef TRUESUM_PLUGIN_OPS_RUN_H_
#define TRUESUM_PLUGIN_OPS_RUN_H_

#include "kernels/ops/queue.h"
#include "plugin/device/temporary.h"
#include "plugin/ops/arrays.h"
#include "plugin/truesum_ops.h"

namespace truesum::ops {

inline Status FromCuda(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return {};
  return {TRUESUM_CUDA_ERROR, fmt::format("{} failed: {}", what, cudaGetErrorString(error))};
}

inline Status CheckWhere(const truesum_where* where) {
  if (where == nullptr || where->size >= sizeof *where) return {};
  return InvalidArgument("where->size is {}; start from TRUESUM_WHERE_INITIALIZER", where->size);
}

inline Status CheckCommon(truesum_type type, const truesum_where* where, size_t items,
                          const char* name, bool takes_fp32 = false) {
  if (type != TRUESUM_BF16 && type != TRUESUM_FP16 && (type != TRUESUM_FP32 || !takes_fp32)) {
    return Unsupported("this function takes TRUESUM_BF16{}, not type {}",
                       takes_fp32 ? ", TRUESUM_FP16 and TRUESUM_FP32" : " and TRUESUM_FP16", type);
  }
  TRUESUM_TRY(CheckWhere(where));
  if (items > kMostItems) {
    return Unsupported("{} is {}, and the limit is {}", name, items, kMostItems);
  }
  return {};
}

inline bool IsQuery(const truesum_where* where) {
  return where != nullptr && where->workspace_needed != nullptr;
}

inline Status CheckArrays(const Arrays& arrays, const truesum_where* where) {
  for (const Array& array : arrays) TRUESUM_TRY(CheckSize(array));
  return IsQuery(where) ? Status{} : CheckAddresses(arrays);
}

inline Status DescribeGpu(int* device, Gpu* gpu) {
  cudaError_t error = cudaGetDevice(device);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&gpu->multiprocessors, cudaDevAttrMultiProcessorCount, *device);
  if (error == cudaSuccess) {
    error = cudaDeviceGetAttribute(&gpu->shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                   *device);
  }
  return FromCuda(error, "finding the current GPU");
}

// A graph's own allocations are not mapped until it runs, so a capture goes unchecked.
inline Status CheckReachOn(cudaStream_t stream, const Arrays& arrays, int device) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TRUESUM_TRY(FromCuda(cudaStreamIsCapturing(stream, &capture), "using the stream"));
  return capture == cudaStreamCaptureStatusNone ? CheckReach(arrays, device) : Status{};
}

template <class Job>
Status RunOnGpu(const Job& job, Arrays arrays, const truesum_where& where) {
  int device = 0;
  Gpu gpu = {};
  TRUESUM_TRY(DescribeGpu(&device, &gpu));
  Queue measure(gpu);
  Enqueue(job, &measure);
  TRUESUM_TRY(FromCuda(measure.error(), "planning the kernels"));
  const size_t needed = measure.workspace_bytes();
  if (IsQuery(&where)) {
    *where.workspace_needed = needed;
    return {};
  }
  if (where.workspace != nullptr) {
    if (where.workspace_bytes < needed) {
      return InvalidArgument("the workspace has {} bytes, and the call needs {}",
                             where.workspace_bytes, needed);
    }
    arrays.push_back({"the workspace", where.workspace, 1, needed, 1, true});
    TRUESUM_TRY(CheckAddresses(arrays));
  }
  auto* const stream = static_cast<cudaStream_t>(where.stream);
  TRUESUM_TRY(CheckReachOn(stream, arrays, device));

  Temporary own(stream);
  if (where.workspace == nullptr && needed != 0)
    TRUESUM_TRY(FromCuda(own.Allocate(needed), "allocating the workspace"));
  Queue queue(gpu, stream, where.workspace != nullptr ? where.workspace : own.get());
  Enqueue(job, &queue);
  TRUESUM_TRY(FromCuda(queue.error(), "launching the kernels"));
  return FromCuda(own.Free(), "freeing the workspace");
}

}  // namespace truesum::ops

#endif  // TRUESUM_PLUGIN_OPS_RUN_H_
