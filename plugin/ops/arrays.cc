#include "plugin/ops/arrays.h"

#include <cuda_runtime_api.h>

namespace truesum::ops {
namespace {

constexpr size_t kMostBytes = size_t{1} << 56;

}  // namespace

Status CheckSizes(const Arrays& arrays) {
  for (const Array& array : arrays) {
    const size_t most = kMostBytes / array.element_bytes;
    if (array.rows > most || array.columns > (array.rows == 0 ? most : most / array.rows)) {
      return InvalidArgument("{} cannot have {} rows of {} elements", array.name, array.rows,
                             array.columns);
    }
  }
  return {};
}

Status CheckAddresses(const Arrays& arrays) {
  for (const Array& array : arrays) TRUESUM_TRY(CheckAddress(array));
  for (const Array& output : arrays) {
    for (const Array& other : arrays) {
      if (output.written && &output != &other) TRUESUM_TRY(CheckApart(output, other));
    }
  }
  return {};
}

Status CheckReach(const Arrays& arrays, int device) {
  for (const Array& array : arrays) {
    if (array.bytes() == 0) continue;
    cudaPointerAttributes attributes = {};
    const cudaError_t error = cudaPointerGetAttributes(&attributes, array.address);
    if (error != cudaSuccess)
      return {TRUESUM_CUDA_ERROR, fmt::format("{}: {}", array.name, cudaGetErrorString(error))};
    if (attributes.type == cudaMemoryTypeUnregistered) {
      return InvalidArgument("{} is in ordinary host memory; for that, `where` is NULL",
                             array.name);
    }
    if (attributes.type == cudaMemoryTypeDevice && attributes.device != device) {
      return InvalidArgument("{} is on GPU {}, but the current GPU is {}", array.name,
                             attributes.device, device);
    }
  }
  return {};
}

}  // namespace truesum::ops
