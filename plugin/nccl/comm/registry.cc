#include "plugin/nccl/comm/registry.h"

#include <unordered_map>

namespace truesum::nccl {
namespace {

std::mutex mutex;

std::unordered_map<ncclComm_t, CommunicatorPtr>& Known() {
  static auto* known = new std::unordered_map<ncclComm_t, CommunicatorPtr>;
  return *known;
}

}  // namespace

CommunicatorPtr FindOrAdd(const Library& nccl, ncclComm_t handle) {
  const std::lock_guard lock(mutex);
  if (Known().count(handle) == 0)
    Known()[handle] = std::make_shared<Communicator>(nccl, ConfigOf(nullptr), kNoKey, handle);
  return Known()[handle];
}

const CommunicatorPtr& RecentCommunicators::Remember(const Library& nccl, ncclComm_t handle,
                                                     uint64_t generation) {
  Entry& entry = entries_[misses_++ % std::size(entries_)];
  entry = {handle, generation, FindOrAdd(nccl, handle)};
  return entry.comm;
}

CommunicatorPtr Find(ncclComm_t handle) {
  const std::lock_guard lock(mutex);
  const auto found = Known().find(handle);
  return found == Known().end() ? nullptr : found->second;
}

std::vector<CommunicatorPtr> AbortedWith(Communicator& comm) {
  std::vector<CommunicatorPtr> found;
  const std::lock_guard lock(mutex);
  for (const auto& [handle, other] : Known()) {
    const bool one_network = comm.set_up.on_network() && other->set_up.on_network() &&
                             comm.set_up.team_id() == other->set_up.team_id();
    if (one_network || other->family.resources() == comm.family.resources()) found.push_back(other);
  }
  return found;
}

void Forget(const CommunicatorPtr& comm) {
  const std::lock_guard lock(mutex);
  const auto found = Known().find(comm->handle);
  if (found != Known().end() && found->second == comm) Known().erase(found);
  ++registry_generation;
}

void Adopt(const CommunicatorPtr& comm) {
  CommunicatorPtr stale;  // An earlier communicator at this address, which ended out of sight.
  const std::lock_guard lock(mutex);
  stale = std::exchange(Known()[comm->handle], comm);
  if (stale != nullptr) ++registry_generation;
}

}  // namespace truesum::nccl
