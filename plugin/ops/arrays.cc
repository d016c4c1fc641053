#include "plugin/ops/arrays.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <functional>

namespace truesum::ops {
namespace {

constexpr size_t kMostBytes = size_t{1} << 56;

uintptr_t EndOf(const Array& array) {
  return reinterpret_cast<uintptr_t>(array.address) + array.bytes();
}

}  // namespace

Status CheckSize(const Array& array) {
  const size_t most = kMostBytes / array.element_bytes;
  if (array.rows <= most && array.columns <= (array.rows == 0 ? most : most / array.rows))
    return {};
  return InvalidArgument("{} cannot have {} rows of {} elements", array.name, array.rows,
                         array.columns);
}

Status CheckAddresses(const Arrays& arrays) {
  std::vector<const Array*> by_address;
  for (const Array& array : arrays) {
    TRUESUM_TRY(CheckAddress(array));
    if (array.bytes() != 0) by_address.push_back(&array);
  }
  std::sort(by_address.begin(), by_address.end(),
            [](const Array* a, const Array* b) { return std::less<>()(a->address, b->address); });
  // A call may have thousands of arrays, so each meets only the earlier ones that reach furthest.
  const Array* input = nullptr;
  const Array* output = nullptr;
  for (const Array* array : by_address) {
    if (output != nullptr) TRUESUM_TRY(CheckApart(*output, *array));
    if (input != nullptr && array->written) TRUESUM_TRY(CheckApart(*array, *input));
    const Array*& furthest = array->written ? output : input;
    if (furthest == nullptr || EndOf(*array) > EndOf(*furthest)) furthest = array;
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
