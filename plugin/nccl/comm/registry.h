// Finds the Communicator of an NCCL handle. A handle becomes known when it is created or, if
// truesum did not see that, when it is first used.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_REGISTRY_H_
#define TRUESUM_PLUGIN_NCCL_COMM_REGISTRY_H_

#include "plugin/nccl/comm/communicator.h"

namespace truesum::nccl {

// Gives a Communicator even for a handle that is not known yet. `handle` is not null.
CommunicatorPtr FindOrAdd(const Library& nccl, ncclComm_t handle);

// It changes whenever a handle loses its Communicator.
inline std::atomic<uint64_t> registry_generation{1};

// The communicators that one thread has used lately, which it finds again without a lock.
class RecentCommunicators {
 public:
  // The reference lasts until the next call.
  const CommunicatorPtr& Lookup(const Library& nccl, ncclComm_t handle) {
    const uint64_t now = registry_generation.load(std::memory_order_acquire);
    for (const Entry& entry : entries_) {
      if (entry.handle == handle && entry.generation == now) return entry.comm;
    }
    return Remember(nccl, handle, now);
  }

 private:
  struct Entry {
    ncclComm_t handle = nullptr;
    uint64_t generation = 0;
    CommunicatorPtr comm;
  };

  const CommunicatorPtr& Remember(const Library& nccl, ncclComm_t handle, uint64_t generation);

  Entry entries_[8];
  unsigned misses_ = 0;
};

// Gives null for a handle that is not known.
CommunicatorPtr Find(ncclComm_t handle);

// Gives those that must stop when `comm` is aborted, itself included. Its team's other ranks in
// this process are among them if they sum over the network, where nothing else would tell them.
std::vector<CommunicatorPtr> AbortedWith(Communicator& comm);

// Does nothing if the handle's address has gone to another communicator already.
void Forget(const CommunicatorPtr& comm);

// Makes a communicator known by the handle that it has just been given.
void Adopt(const CommunicatorPtr& comm);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_REGISTRY_H_
