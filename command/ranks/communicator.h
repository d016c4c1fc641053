// NCCL, and one communicator of all ranks, which truesum and NCCL share. The library is loaded at
// run time, so that the benchmark works with the user's copy or with none.

#ifndef TRUESUM_COMMAND_RANKS_COMMUNICATOR_H_
#define TRUESUM_COMMAND_RANKS_COMMUNICATOR_H_

#include <map>
#include <string>

#include "command/cases/case.h"
#include "command/device/device.h"
#include "command/ranks/world.h"
#include "nccl.h"

// The function as a program gets it, with truesum in front, and NCCL's own.
#define TRUESUM_NCCL(library, name) (library).Find<decltype(&(name))>(#name)
#define TRUESUM_REAL_NCCL(library, name) (library).Find<decltype(&(name))>("p" #name)

namespace truesum::bench {

// The library stays loaded: NCCL's threads and exit handlers outlive its communicators.
class NcclLibrary {
 public:
  // Throws if `name` does not load.
  explicit NcclLibrary(const std::string& name);

  const std::string& path() const { return path_; }
  std::string version() const;
  bool AcceptsSharedGpus() const { return version_code_ >= 23000; }

  template <typename Function>
  Function Find(const char* name) const {
    return reinterpret_cast<Function>(FindSymbol(name));
  }

 private:
  void* FindSymbol(const char* name) const;

  void* handle_;
  std::string path_;
  int version_code_ = 0;
};

class Communicator {
 public:
  Communicator(const NcclLibrary& library, World& world, void* stream);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  void ReduceWithTruesum(const Call& call) const;
  void ReduceWithNccl(const Call& call) const;
  // The call's collective, op and counts, on fp32 buffers in place of its own.
  void ReduceWithNccl(const Call& call, const float* send, float* recv) const;

  // Collective. Memory registered as a symmetric window; free it before the communicator.
  Buffer AllocateWindow(size_t bytes);

  // Throws if a call that was enqueued has failed since.
  void CheckHealth() const;
  // Ends waiting kernels.
  void Abort();

 private:
  struct Entries {
    decltype(&ncclAllReduce) all_reduce;
    decltype(&ncclReduceScatter) reduce_scatter;
    decltype(&ncclReduce) reduce;
    decltype(&ncclGroupStart) group_start;
    decltype(&ncclGroupEnd) group_end;
  };

  void Reduce(const Entries& entries, const Call& call, ncclDataType_t type) const;
  ncclRedOp_t OpFor(const Call& call) const;
  void Check(ncclResult_t result, const char* what) const;

  const NcclLibrary& library_;
  cudaStream_t stream_;
  Entries in_front_;
  Entries real_;
  ncclComm_t comm_ = nullptr;
  mutable std::map<Type, ncclRedOp_t> scaled_ops_;  // They end with the communicator.
};

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_RANKS_COMMUNICATOR_H_
