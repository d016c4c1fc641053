// Where an operator's kernels and temporary arrays go.

#ifndef TRUESUM_KERNELS_OPS_QUEUE_H_
#define TRUESUM_KERNELS_OPS_QUEUE_H_

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/ops/jobs.h"

namespace truesum::ops {

struct Gpu {
  int multiprocessors;
  int shared_bytes;  // The most that a block can ask for.
};

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

// An operator runs twice. The first queue only measures the workspace, so that the size cannot
// disagree with its use. After an error a queue enqueues nothing more.
class Queue {
 public:
  explicit Queue(const Gpu& gpu) : gpu_(gpu) {}
  Queue(const Gpu& gpu, cudaStream_t stream, void* workspace)
      : gpu_(gpu),
        live_(true),
        stream_(stream),
        base_(RoundUp(reinterpret_cast<intptr_t>(workspace), kAlignment)) {}

  const Gpu& gpu() const { return gpu_; }
  cudaError_t error() const { return error_; }
  // This allows for a workspace at any address.
  size_t workspace_bytes() const { return taken_ == 0 ? 0 : taken_ + kAlignment; }

  template <class Item>
  Item* Take(int64_t count) {
    const int64_t address = base_ + taken_;
    taken_ += RoundUp(count * int64_t{sizeof(Item)}, kAlignment);
    return reinterpret_cast<Item*>(address);
  }

  // Zeroes all that has been taken from this array on.
  void ClearFrom(void* first) {
    const int64_t bytes = base_ + taken_ - reinterpret_cast<intptr_t>(first);
    if (Open()) error_ = cudaMemsetAsync(first, 0, bytes, stream_);
  }

  template <class Item>
  Item* TakeZeros(int64_t count) {
    Item* items = Take<Item>(count);
    ClearFrom(items);
    return items;
  }

  template <class... Parameters>
  void Launch(void (*kernel)(Parameters...), const Grid& grid, Parameters... arguments) {
    if (grid.blocks > INT32_MAX) error_ = cudaErrorInvalidConfiguration;
    if (Open() && grid.shared_bytes != 0) {
      error_ = cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                                    cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes);
    }
    if (!Open()) return;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(grid.blocks == 0 ? 1 : grid.blocks);
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream_;
    error_ = cudaLaunchKernelEx(&config, kernel, arguments...);
  }

 private:
  static constexpr int64_t kAlignment = 256;

  bool Open() const { return live_ && error_ == cudaSuccess; }

  Gpu gpu_;
  bool live_ = false;
  cudaStream_t stream_ = nullptr;
  int64_t base_ = 0;
  int64_t taken_ = 0;
  cudaError_t error_ = cudaSuccess;
};

void Enqueue(const SortJob<uint16_t>& job, Queue* queue);
void Enqueue(const SortJob<uint32_t>& job, Queue* queue);
void Enqueue(const IndexAddJob& job, Queue* queue);

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_QUEUE_H_
