// GPU memory that is allocated and freed in a stream's order. The operators use this too, so it
// needs nothing else from this folder.

#ifndef TRUESUM_PLUGIN_DEVICE_TEMPORARY_H_
#define TRUESUM_PLUGIN_DEVICE_TEMPORARY_H_

#include <cuda_runtime_api.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>
#include <utility>

namespace truesum {

// Memory for the work that is enqueued on one stream between Allocate and Free. One thread makes
// both calls, with the stream's GPU current. Neither waits for the GPU.
class Temporary {
 public:
  explicit Temporary(cudaStream_t stream) : stream_(stream) {}
  ~Temporary() { Free(); }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  cudaError_t Allocate(size_t bytes) {
    const BesideCaptures relaxed;
    if (stream_ == cudaStreamPerThread) ThreadEnd::AwaitStreamOfCurrentGpu();
    return cudaMallocAsync(&memory_, bytes, stream_);
  }

  cudaError_t Free() {
    if (memory_ == nullptr) return cudaSuccess;
    const BesideCaptures relaxed;
    return cudaFreeAsync(std::exchange(memory_, nullptr), stream_);
  }

  void* get() const { return memory_; }

 private:
  // By default, CUDA refuses to allocate, free or query while any other thread captures a graph.
  class BesideCaptures {
   public:
    BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
    ~BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
    BesideCaptures(const BesideCaptures&) = delete;
    BesideCaptures& operator=(const BesideCaptures&) = delete;

   private:
    cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  };

  // A thread hangs in the driver as it ends, if a free still waits for work on its
  // cudaStreamPerThread. It does so even if the free is on another stream, or in another pool. So
  // such a thread first waits for that work. The main thread ends with the process, and need not.
  class ThreadEnd {
   public:
    static void AwaitStreamOfCurrentGpu() {
      thread_local ThreadEnd end;
      if (int gpu = 0; cudaGetDevice(&gpu) == cudaSuccess) end.gpus_.insert(gpu);
    }

    ~ThreadEnd() {
      if (syscall(SYS_gettid) == getpid()) return;
      const BesideCaptures relaxed;
      for (const int gpu : gpus_) {
        if (cudaSetDevice(gpu) == cudaSuccess) cudaStreamSynchronize(cudaStreamPerThread);
      }
    }

   private:
    std::set<int> gpus_;
  };

  cudaStream_t stream_;
  void* memory_ = nullptr;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_TEMPORARY_H_
