#include <cuda_runtime.h>
#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "command/cases/element.h"
#include "command/device/gpu.h"

#define CHECK_CUDA(call) CheckCuda(call, #call)

namespace truesum::bench {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kMostBlocks = 1024;
constexpr unsigned kWarpThreads = 32;
constexpr unsigned kRowVectors = 256;  // Of the matrix of ProductKernel.

void CheckCuda(cudaError_t error, const char* call) {
  if (error != cudaSuccess) {
    throw std::runtime_error(fmt::format("{}: {}", call, cudaGetErrorString(error)));
  }
}

volatile std::sig_atomic_t interrupted = 0;

void Interrupt(int /*signal*/) {
  interrupted = 1;
  alarm(5);  // Ends a process that is stuck where it cannot see the flag.
}

template <typename Body>
__device__ void ForEachIndex(size_t count, Body body) {
  const size_t stride = static_cast<size_t>(gridDim.x) * blockDim.x;
  for (size_t index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += stride) {
    body(index);
  }
}

template <typename T>
__device__ void AddUp(T mine, T* total) {
  for (unsigned distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    mine += __shfl_down_sync(~0U, mine, distance);
  }
  if (threadIdx.x % kWarpThreads == 0) atomicAdd(total, mine);
}

__global__ void EmptyKernel(size_t /*count*/) {}

__global__ void FillKernel(size_t count, Encoding encoding, void* input, const uint32_t* period) {
  ForEachIndex(count, [&](size_t index) { encoding.Store(input, index, period[index % kPeriod]); });
}

__global__ void CompareKernel(size_t count, Encoding encoding, const void* output, size_t first,
                              const uint32_t* expected, const double* exact, Errors* total) {
  using Counter = unsigned long long;  // What atomicAdd takes.
  Errors mine;
  ForEachIndex(count, [&](size_t index) {
    const size_t phase = (first + index) % kPeriod;
    Tally(encoding, encoding.Load(output, index), expected[phase], exact[phase], mine);
  });
  AddUp<Counter>(mine.elements, reinterpret_cast<Counter*>(&total->elements));
  AddUp<Counter>(mine.misrounded, reinterpret_cast<Counter*>(&total->misrounded));
  AddUp(mine.squared_error, &total->squared_error);
  AddUp(mine.squared_exact, &total->squared_exact);
}

__global__ void WidenKernel(size_t count, float* __restrict__ to,
                            const uint16_t* __restrict__ from) {
  ForEachIndex(count, [&](size_t index) { to[index] = Widen(from[index]); });
}

__global__ void NarrowKernel(size_t count, uint16_t* __restrict__ to,
                             const float* __restrict__ from) {
  ForEachIndex(count, [&](size_t index) { to[index] = Narrow(from[index]); });
}

// A warp multiplies one row at a time by the first. As the kernels of inference engines do, this
// may start while the stream's previous kernel ends.
__global__ void ProductKernel(size_t rows, const uint4* matrix, float* products) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  ForEachIndex(rows * kWarpThreads, [&](size_t index) {
    const size_t row = index / kWarpThreads;
    float sum = 0;
#pragma unroll 8
    for (unsigned at = index % kWarpThreads; at < kRowVectors; at += kWarpThreads) {
      const uint4 pair[] = {matrix[row * kRowVectors + at], matrix[at]};
      uint16_t elements[2][sizeof(uint4) / sizeof(uint16_t)];
      memcpy(elements, pair, sizeof pair);
      for (size_t i = 0; i < std::size(elements[0]); ++i)
        sum += Widen(elements[0][i]) * Widen(elements[1][i]);
    }
    AddUp(sum, products + row);
  });
}

class CudaGpu : public Gpu {
 public:
  CudaGpu(int ordinal, int timeout_seconds) : ordinal_(ordinal), timeout_seconds_(timeout_seconds) {
    CHECK_CUDA(cudaSetDevice(ordinal));
    cudaStream_t stream = nullptr;
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream, cudaStreamDestroy);
    start_ = MakeEvent();
    stop_ = MakeEvent();
    total_ = Malloc<Errors>(1);
    std::signal(SIGINT, Interrupt);
    std::signal(SIGTERM, Interrupt);
  }

  int ordinal() const override { return ordinal_; }
  void* stream() const override { return stream_.get(); }

  Buffer Allocate(size_t bytes) override { return Malloc<char>(bytes); }

  void Synchronize() override {
    const Stopwatch stopwatch;
    while (interrupted == 0) {
      const cudaError_t state = cudaStreamQuery(stream_.get());
      if (state != cudaErrorNotReady) {
        CheckCuda(state, "waiting for the GPU");
        return;
      }
      if (stopwatch.Seconds() > timeout_seconds_) {
        throw std::runtime_error(
            fmt::format("the GPU is still busy after -T {} s", timeout_seconds_));
      }
      sched_yield();
    }
    throw std::runtime_error("interrupted");
  }

  void Load(Pattern pattern) override {
    encoding_ = pattern.encoding;
    input_ = Upload(pattern.input);
    expected_ = Upload(pattern.expected);
    exact_ = Upload(pattern.exact);
    Synchronize();
  }

  void Fill(void* input, size_t count) override {
    Launch(FillKernel, count, encoding_, input, input_.get());
  }

  void Poison(void* output, size_t bytes) override {
    CHECK_CUDA(cudaMemsetAsync(output, 0xFF, bytes, stream_.get()));
  }

  Errors Compare(const void* output, size_t first, size_t count) override {
    CHECK_CUDA(cudaMemsetAsync(total_.get(), 0, sizeof(Errors), stream_.get()));
    Launch(CompareKernel, count, encoding_, output, first, expected_.get(), exact_.get(),
           total_.get());
    Synchronize();  // The copy would wait without a time limit.
    Errors errors;
    CHECK_CUDA(cudaMemcpy(&errors, total_.get(), sizeof(errors), cudaMemcpyDeviceToHost));
    return errors;
  }

  void Copy(void* to, const void* from, size_t bytes) override {
    CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_.get()));
  }

  Timing Time(const Work& work) override {
    CHECK_CUDA(cudaEventRecord(start_.get(), stream_.get()));
    const Stopwatch stopwatch;
    work();
    const double host_us = stopwatch.Microseconds();
    CHECK_CUDA(cudaEventRecord(stop_.get(), stream_.get()));
    Synchronize();
    float milliseconds = 0;
    CHECK_CUDA(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    return {1e3 * milliseconds, host_us};
  }

  Work Capture(const Work& work) override {
    cudaGraph_t graph = nullptr;
    CHECK_CUDA(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal));
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream_.get(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    CHECK_CUDA(cudaStreamEndCapture(stream_.get(), &graph));
    const std::shared_ptr<CUgraph_st> captured(graph, cudaGraphDestroy);
    cudaGraphExec_t instance = nullptr;
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&instance, graph, 0));
    const std::shared_ptr<CUgraphExec_st> launchable(instance, cudaGraphExecDestroy);
    return [this, captured, launchable] {
      CHECK_CUDA(cudaGraphLaunch(launchable.get(), stream_.get()));
    };
  }

  void LaunchEmptyKernel() override { Launch(EmptyKernel, 1); }

  Work MakeProduct(int ranks_per_gpu) override {
    cudaDeviceProp gpu{};
    cudaFuncAttributes kernel{};
    CHECK_CUDA(cudaGetDeviceProperties(&gpu, ordinal_));
    CHECK_CUDA(cudaFuncGetAttributes(&kernel, ProductKernel));
    const size_t rows = size_t{2} * gpu.l2CacheSize / ranks_per_gpu / (kRowVectors * sizeof(uint4));
    const auto matrix = Malloc<uint4>(rows * kRowVectors);
    const auto products = Malloc<float>(rows);
    CHECK_CUDA(
        cudaMemsetAsync(matrix.get(), 0x3C, rows * kRowVectors * sizeof(uint4), stream_.get()));
    const unsigned blocks = std::max(1, gpu.multiProcessorCount / ranks_per_gpu);
    return [this, rows, matrix, products, blocks, kernel] {
      cudaLaunchAttribute overlap{};
      overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      overlap.val.programmaticStreamSerializationAllowed = 1;
      const cudaLaunchConfig_t config = {blocks,   static_cast<unsigned>(kernel.maxThreadsPerBlock),
                                         0,        stream_.get(),
                                         &overlap, kernel.ptxVersion >= 90 ? 1U : 0U};
      CHECK_CUDA(cudaLaunchKernelEx(&config, ProductKernel, rows, matrix.get(), products.get()));
    };
  }

  void Convert(float* to, const uint16_t* from, size_t count) override {
    Launch(WidenKernel, count, to, from);
  }

  void Convert(uint16_t* to, const float* from, size_t count) override {
    Launch(NarrowKernel, count, to, from);
  }

 private:
  static std::shared_ptr<CUevent_st> MakeEvent() {
    cudaEvent_t event = nullptr;
    CHECK_CUDA(cudaEventCreate(&event));
    return {event, cudaEventDestroy};
  }

  template <typename T>
  static std::shared_ptr<T> Malloc(size_t count) {
    T* memory = nullptr;
    CheckCuda(cudaMalloc(&memory, count * sizeof(T)),
              fmt::format("allocating {} bytes", count * sizeof(T)).c_str());
    return {memory, cudaFree};
  }

  template <typename T>
  std::shared_ptr<T> Upload(const std::vector<T>& values) {
    std::shared_ptr<T> memory = Malloc<T>(values.size());
    CHECK_CUDA(cudaMemcpyAsync(memory.get(), values.data(), values.size() * sizeof(T),
                               cudaMemcpyHostToDevice, stream_.get()));
    return memory;
  }

  template <typename Kernel, typename... Arguments>
  void Launch(Kernel kernel, size_t count, Arguments... arguments) {
    cudaLaunchConfig_t config{};
    config.gridDim = static_cast<unsigned>(std::min<size_t>(count / kThreads + 1, kMostBlocks));
    config.blockDim = kThreads;
    config.stream = stream_.get();
    CHECK_CUDA(cudaLaunchKernelEx(&config, kernel, count, arguments...));
  }

  int ordinal_;
  int timeout_seconds_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUevent_st> start_;
  std::shared_ptr<CUevent_st> stop_;
  Encoding encoding_ = {};
  std::shared_ptr<uint32_t> input_;
  std::shared_ptr<uint32_t> expected_;
  std::shared_ptr<double> exact_;
  std::shared_ptr<Errors> total_;
};

std::string FormatUuid(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (size_t index = 0; index < sizeof(uuid.bytes); ++index) {
    if (index % 2 == 0 && index != 2 && index <= 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[index]));
  }
  return text;
}

GpuLink ProbeLink(int from, int to) {
  if (from == to) return {true, true};
  int access = 0;
  int atomics = 0;
  CHECK_CUDA(cudaDeviceCanAccessPeer(&access, from, to));
  CHECK_CUDA(cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, from, to));
  return {access != 0, atomics != 0};
}

}  // namespace

CudaFacts ProbeCuda() {
  CudaFacts facts;
  facts.runtime_version = CUDART_VERSION;
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  cudaDriverGetVersion(&facts.driver_version);
  if (error != cudaSuccess) {
    const bool has_driver = facts.driver_version != 0 && error != cudaErrorStubLibrary;
    facts.why_no_gpu = has_driver ? cudaGetErrorString(error) : "no CUDA driver";
    facts.broken = has_driver && error != cudaErrorNoDevice;
    return facts;
  }
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    CHECK_CUDA(cudaGetDeviceProperties(&properties, ordinal));
    GpuFacts& gpu = facts.gpus.emplace_back();
    gpu.name = properties.name;
    gpu.uuid = FormatUuid(properties.uuid);
    gpu.capability = 10 * properties.major + properties.minor;
    gpu.multiprocessors = properties.multiProcessorCount;
    gpu.memory_bytes = properties.totalGlobalMem;
    for (int peer = 0; peer < count; ++peer) gpu.links.push_back(ProbeLink(ordinal, peer));
  }
  return facts;
}

std::unique_ptr<Gpu> MakeGpu(int ordinal, int timeout_seconds) {
  return std::make_unique<CudaGpu>(ordinal, timeout_seconds);
}

}  // namespace truesum::bench
