// The machine's GPUs, and one of them as a Device.

#ifndef TRUESUM_COMMAND_DEVICE_GPU_H_
#define TRUESUM_COMMAND_DEVICE_GPU_H_

#include <memory>
#include <string>
#include <vector>

#include "command/device/device.h"

namespace truesum::bench {

// The names of the fields of these two are also the keys in the inventory's JSON.
struct GpuLink {
  bool peer_access;
  bool atomics;
};

struct GpuFacts {
  std::string name;
  std::string uuid;  // As CUDA_VISIBLE_DEVICES takes it.
  int capability;    // 90 for sm_90.
  int multiprocessors;
  size_t memory_bytes;
  std::vector<GpuLink> links;  // By ordinal.
};

struct CudaFacts {
  int driver_version = 0;
  int runtime_version = 0;
  std::vector<GpuFacts> gpus;
  std::string why_no_gpu;
  bool broken = false;  // There is a driver, and it fails for another reason than having no GPU.
};

CudaFacts ProbeCuda();

class Gpu : public Device {
 public:
  // Captures `work` in a graph, and returns the work of launching that.
  virtual Work Capture(const Work& work) = 0;
  virtual void LaunchEmptyKernel() = 0;
  // Returns the work of a matrix-vector product on this rank's share of the GPU. The matrices of
  // all its ranks together are twice the size of its cache.
  virtual Work MakeProduct(int ranks_per_gpu) = 0;
  virtual void Convert(float* to, const uint16_t* from, size_t count) = 0;
  virtual void Convert(uint16_t* to, const float* from, size_t count) = 0;
};

// Waits throw after `timeout_seconds`, and on SIGINT and SIGTERM, so that the caller can end its
// kernels first: a process that dies with one running can take an MPS server with it.
std::unique_ptr<Gpu> MakeGpu(int ordinal, int timeout_seconds);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_DEVICE_GPU_H_
