// A communicator's key, under which its ranks find each other on their node, and its children.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_FAMILY_H_
#define TRUESUM_PLUGIN_NCCL_COMM_FAMILY_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "plugin/base/process.h"
#include "plugin/nccl/network/shared_transport.h"

namespace truesum::nccl {

struct Communicator;

// The key of a communicator whose ranks have nothing in common to derive one from.
constexpr uint64_t kNoKey = 0;

class Family {
 public:
  explicit Family(uint64_t key) : key_(key) {}

  // For ranks that had no key, once they have met.
  void AdoptKey(uint64_t key) {
    const std::lock_guard lock(mutex_);
    if (key_ == kNoKey) key_ = key;
  }

  // A number for the next call that makes children, which is the same on all ranks that take part
  // in it. `call` stands for the kind of call, and must be the same on just those ranks.
  uint64_t NextChildKey(uint64_t call) {
    const std::lock_guard lock(mutex_);
    return key_ == kNoKey ? kNoKey : Mix(Mix(key_, call), calls_[call]);
  }
  // Once NCCL has accepted that call. One that it refuses may be one rank's alone.
  void CountCall(uint64_t call) {
    const std::lock_guard lock(mutex_);
    ++calls_[call];
  }

  // A child is held while it is being made. NCCL writes its handle into it, and aborting the parent
  // must end the child's set-up too.
  void Hold(const std::shared_ptr<Communicator>& child) {
    const std::lock_guard lock(mutex_);
    unfinished_.insert(child);
  }
  void Release(const std::shared_ptr<Communicator>& child) {
    const std::lock_guard lock(mutex_);
    unfinished_.erase(child);
  }
  std::set<std::shared_ptr<Communicator>> unfinished() {
    const std::lock_guard lock(mutex_);
    return unfinished_;
  }

  // Communicators that share NCCL's resources have the same object here, and aborting one ends the
  // kernels of all. A child takes its parent's before anyone else knows of it.
  const std::shared_ptr<SharedTransport>& resources() const { return resources_; }
  void ShareWith(const Family& parent) {
    resources_ = parent.resources_;
    shares_with_parent_ = true;
  }
  bool shares_with_parent() const { return shares_with_parent_; }

 private:
  std::shared_ptr<SharedTransport> resources_ = std::make_shared<SharedTransport>();
  bool shares_with_parent_ = false;
  std::mutex mutex_;
  uint64_t key_;
  std::map<uint64_t, uint64_t> calls_;
  std::set<std::shared_ptr<Communicator>> unfinished_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_FAMILY_H_
