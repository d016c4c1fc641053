// The larger of the pipeline's two staging buffers, which makes long calls faster. A team that is
// set up before anyone knows whether it will be used gets this one later, but still before its
// first call. So a call has the same buffer on all ranks, whichever of them replay it from a graph.
// If any rank lacks the room, all keep the small buffer.

#ifndef TRUESUM_PLUGIN_PEER_LARGE_STAGING_H_
#define TRUESUM_PLUGIN_PEER_LARGE_STAGING_H_

#include <atomic>
#include <cstdint>

#include "plugin/peer/shared_memory.h"

namespace truesum {

enum class Growth : uint8_t { kAtOnce, kLater };

class LargeStaging {
 public:
  LargeStaging(Team& team, const Plan& plan) : team_(team), plan_(plan) {}

  // Collective.
  Status Open();

  // Whether the team has it, even if it is suspended. It is safe from any thread.
  bool is_open() const { return open_; }
  char* of(int rank) const { return memory_.of(rank); }

  // As those of Executor. Graphs may use the buffer, so it is an error if it cannot be restored.
  void Suspend() { memory_.Release(); }
  Status Resume(Status* outcome);

 private:
  SharedMemory::Request Describe();

  Team& team_;
  const Plan& plan_;
  SharedMemory memory_;
  std::atomic<bool> open_{false};
};

// Gives a staging buffer its initial contents. Atomic sums add to what is there, so that is -0.
Status FillStaging(Device& device, char* buffer, size_t bytes);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_LARGE_STAGING_H_
