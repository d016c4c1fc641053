// GPU memory that is allocated and freed in a stream's order. The operators use this too, so it
// needs nothing else from this folder.

#ifndef TRUESUM_PLUGIN_DEVICE_TEMPORARY_H_
#define TRUESUM_PLUGIN_DEVICE_TEMPORARY_H_

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <utility>

namespace truesum {

// Memory for the work that is enqueued on one stream between Allocate and Free. One thread makes
// both calls, with the stream's GPU current. Neither waits for the GPU.
//
// A thread can hang in the driver as it ends, if a free is pending on its cudaStreamPerThread while
// another thread captures a graph. So the memory for that stream is allocated and freed on a side
// stream, which outlives the thread and is ordered with its stream by events.
class Temporary {
 public:
  explicit Temporary(cudaStream_t stream) : stream_(stream) {}
  ~Temporary() { Free(); }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  cudaError_t Allocate(size_t bytes) {
    const BesideCaptures relaxed;
    if (stream_ == cudaStreamPerThread) {
      // What a graph allocates belongs to the graph, and leaves nothing pending on the stream.
      cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
      cudaError_t error = cudaStreamIsCapturing(stream_, &capture);
      if (error == cudaSuccess && capture == cudaStreamCaptureStatusNone) error = BorrowSide();
      if (error != cudaSuccess) return error;
    }
    if (side_ == nullptr) return cudaMallocAsync(&memory_, bytes, stream_);
    const cudaError_t error = cudaMallocAsync(&memory_, bytes, side_->stream);
    return error == cudaSuccess ? HandOver(side_->stream, stream_) : error;
  }

  cudaError_t Free() {
    cudaError_t error = cudaSuccess;
    if (void* memory = std::exchange(memory_, nullptr)) {
      const BesideCaptures relaxed;
      const bool aside = side_ != nullptr && HandOver(stream_, side_->stream) == cudaSuccess;
      error = cudaFreeAsync(memory, aside ? side_->stream : stream_);
    }
    if (Side* side = std::exchange(side_, nullptr)) side->borrowed = false;
    return error;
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

  // The driver's type for a context's id. Each GPU has its own, and cudaDeviceReset changes it.
  using ContextId = unsigned long long;  // NOLINT(google-runtime-int)

  // The stream and the event last as long as their context.
  struct Side {
    ContextId context = 0;
    cudaStream_t stream = nullptr;
    cudaEvent_t event = nullptr;
    uint64_t last_thread = 0;
    std::atomic<bool> borrowed = false;
  };

  static cudaError_t FindContext(ContextId* id) {
    // The runtime's own way to look up a function needs a newer driver than truesum does.
    static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
    static void* const get_id = driver == nullptr ? nullptr : dlsym(driver, "cuCtxGetId");
    if (get_id == nullptr) return cudaErrorInsufficientDriver;
    const CUresult result = reinterpret_cast<decltype(&cuCtxGetId)>(get_id)(nullptr, id);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorDeviceUninitialized;
  }

  // A thread keeps to its last side stream, so that a loop of calls reuses one allocation. It takes
  // over another thread's only if that is idle, since the work there may be waiting for this
  // thread.
  cudaError_t BorrowSide() {
    static std::mutex mutex;
    static auto* const sides = new std::list<Side>;
    // Unlike a thread's id, this number never passes to a later thread.
    static std::atomic<uint64_t> threads = 0;
    thread_local const uint64_t thread = ++threads;

    ContextId context = 0;
    if (const cudaError_t error = FindContext(&context)) return error;
    const std::lock_guard lock(mutex);
    for (Side& side : *sides) {
      if (side.context != context || side.borrowed) continue;
      if (side.last_thread == thread) {
        side_ = &side;
        break;
      }
      if (side_ == nullptr && cudaStreamQuery(side.stream) == cudaSuccess) side_ = &side;
    }
    if (side_ == nullptr) {
      Side& side = sides->emplace_back();
      cudaError_t error = cudaEventCreateWithFlags(&side.event, cudaEventDisableTiming);
      if (error == cudaSuccess)
        error = cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking);
      if (error != cudaSuccess) {
        if (side.event != nullptr) cudaEventDestroy(side.event);
        sides->pop_back();
        return error;
      }
      side.context = context;
      side_ = &side;
    }
    side_->last_thread = thread;
    side_->borrowed = true;
    return cudaSuccess;
  }

  cudaError_t HandOver(cudaStream_t from, cudaStream_t to) const {
    const cudaError_t error = cudaEventRecord(side_->event, from);
    return error == cudaSuccess ? cudaStreamWaitEvent(to, side_->event, 0) : error;
  }

  cudaStream_t stream_;
  Side* side_ = nullptr;
  void* memory_ = nullptr;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_TEMPORARY_H_
