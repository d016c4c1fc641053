// The functions of truesum_ops.h: each describes its job and its arrays, and runs the job.

#include "kernels/ops/host.h"
#include "kernels/ops/queue.h"
#include "plugin/base/last_error.h"
#include "plugin/device/temporary.h"
#include "plugin/ops/arrays.h"
#include "plugin/truesum_ops.h"

namespace truesum::ops {
namespace {

Status FromCuda(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return {};
  return {TRUESUM_CUDA_ERROR, fmt::format("{} failed: {}", what, cudaGetErrorString(error))};
}

Status CheckCommon(truesum_type type, const truesum_where* where, size_t items, const char* name) {
  if (type != TRUESUM_BF16 && type != TRUESUM_FP16) {
    return Unsupported("the operators take TRUESUM_BF16 and TRUESUM_FP16, not type {}", type);
  }
  if (where != nullptr && where->size < sizeof *where) {
    return InvalidArgument("where->size is {}; start from TRUESUM_WHERE_INITIALIZER", where->size);
  }
  if (items > kMostItems) {
    return Unsupported("{} is {}, and the limit is {}", name, items, kMostItems);
  }
  return {};
}

bool IsQuery(const truesum_where* where) {
  return where != nullptr && where->workspace_needed != nullptr;
}

Status CheckArrays(const Arrays& arrays, const truesum_where* where) {
  TRUESUM_TRY(CheckSizes(arrays));
  return IsQuery(where) ? Status{} : CheckAddresses(arrays);
}

Half HalfOf(truesum_type type) { return type == TRUESUM_BF16 ? Half::kBf16 : Half::kFp16; }

Status DescribeGpu(int* device, Gpu* gpu) {
  cudaError_t error = cudaGetDevice(device);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&gpu->multiprocessors, cudaDevAttrMultiProcessorCount, *device);
  if (error == cudaSuccess) {
    error = cudaDeviceGetAttribute(&gpu->shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                   *device);
  }
  return FromCuda(error, "finding the current GPU");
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
  // A graph's own allocations are not mapped until it runs.
  auto* const stream = static_cast<cudaStream_t>(where.stream);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TRUESUM_TRY(FromCuda(cudaStreamIsCapturing(stream, &capture), "using the stream"));
  if (capture == cudaStreamCaptureStatusNone) TRUESUM_TRY(CheckReach(arrays, device));

  Temporary own(stream);
  if (where.workspace == nullptr && needed != 0)
    TRUESUM_TRY(FromCuda(own.Allocate(needed), "allocating the workspace"));
  Queue queue(gpu, stream, where.workspace != nullptr ? where.workspace : own.get());
  Enqueue(job, &queue);
  TRUESUM_TRY(FromCuda(queue.error(), "launching the kernels"));
  return FromCuda(own.Free(), "freeing the workspace");
}

Status Sort(truesum_type type, const void* keys, size_t rows, size_t columns, size_t kept,
            int descending, const char* output_name, void* sorted, int64_t* indices,
            const truesum_where* where) {
  TRUESUM_TRY(CheckCommon(type, where, columns, "the number of columns"));
  if (kept > columns) {
    return InvalidArgument("k is {}, but a row has only {} elements", kept, columns);
  }
  const Arrays arrays = {{"keys", keys, rows, columns, sizeof(uint16_t), false},
                         {output_name, sorted, rows, kept, sizeof(uint16_t), true},
                         {"indices", indices, indices != nullptr ? rows : 0, kept, 8, true}};
  TRUESUM_TRY(CheckArrays(arrays, where));
  if (rows == 0 || kept == 0) {
    if (IsQuery(where)) *where->workspace_needed = 0;
    return {};
  }
  const SortJob job = {Order::Of(HalfOf(type), descending != 0),
                       static_cast<const uint16_t*>(keys),
                       static_cast<int64_t>(rows),
                       static_cast<uint32_t>(columns),
                       static_cast<uint32_t>(kept),
                       static_cast<uint16_t*>(sorted),
                       indices};
  if (where != nullptr) return RunOnGpu(job, arrays, *where);
  RunOnHost(job);
  return {};
}

Status IndexAdd(truesum_type type, void* target, size_t target_rows, size_t columns,
                const int64_t* index, const void* source, size_t source_rows, int atomic,
                const truesum_where* where) {
  TRUESUM_TRY(CheckCommon(type, where, source_rows, "the number of source rows"));
  int64_t bad = -1;
  int64_t* bad_index = where != nullptr ? where->bad_index : &bad;
  const Arrays arrays = {{"target", target, target_rows, columns, sizeof(uint16_t), true},
                         {"index", index, source_rows, 1, sizeof *index, false},
                         {"source", source, source_rows, columns, sizeof(uint16_t), false},
                         {"where->bad_index", bad_index, 1, 1, sizeof bad, true}};
  TRUESUM_TRY(CheckArrays(arrays, where));
  const IndexAddJob job = {HalfOf(type),
                           atomic != 0,
                           static_cast<uint16_t*>(target),
                           static_cast<int64_t>(target_rows),
                           static_cast<int64_t>(columns),
                           index,
                           static_cast<const uint16_t*>(source),
                           static_cast<uint32_t>(source_rows),
                           bad_index};
  if (where != nullptr) return RunOnGpu(job, arrays, *where);
  RunOnHost(job);
  if (bad < 0) return {};
  return InvalidArgument("index[{}] is {}, out of range for a target of {} rows", bad, index[bad],
                         target_rows);
}

}  // namespace
}  // namespace truesum::ops

namespace ops = truesum::ops;

truesum_status truesum_sort(truesum_type type, const void* keys, size_t rows, size_t columns,
                            int descending, void* sorted, int64_t* indices,
                            const truesum_where* where) {
  return truesum::Guarded([&] {
    return ops::Sort(type, keys, rows, columns, columns, descending, "sorted", sorted, indices,
                     where);
  });
}

truesum_status truesum_top_k(truesum_type type, const void* keys, size_t rows, size_t columns,
                             size_t k, int largest, void* values, int64_t* indices,
                             const truesum_where* where) {
  return truesum::Guarded([&] {
    return ops::Sort(type, keys, rows, columns, k, largest, "values", values, indices, where);
  });
}

truesum_status truesum_index_add(truesum_type type, void* target, size_t target_rows,
                                 size_t columns, const int64_t* index, const void* source,
                                 size_t source_rows, int atomic, const truesum_where* where) {
  return truesum::Guarded([&] {
    return ops::IndexAdd(type, target, target_rows, columns, index, source, source_rows, atomic,
                         where);
  });
}

const char* truesum_ops_last_error() { return truesum::last_error; }
