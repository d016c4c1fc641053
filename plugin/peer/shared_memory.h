// One allocation on every rank of a team, each mapped by all the others.

#ifndef TRUESUM_PLUGIN_PEER_SHARED_MEMORY_H_
#define TRUESUM_PLUGIN_PEER_SHARED_MEMORY_H_

#include <functional>
#include <vector>

#include "plugin/team/team.h"

namespace truesum {

class SharedMemory {
 public:
  struct Request {
    Device& device;
    size_t bytes;
    bool scratch = true;  // Whether it counts towards "bytes.scratch".
    Status own = {};      // A reason why this rank cannot allocate.
    // Gives this rank's memory its contents before any peer sees it.
    std::function<Status(char*)> fill = nullptr;
    Device* pin_for = nullptr;  // For host memory that this device is to reach.
    bool mapped_by_peers = true;
    Memory existing = nullptr;  // This rank's memory, if it has been allocated already.
    int existing_handle = -1;
  };

  // Collective. If the outcome is a failure, no rank has the memory. After Release, sharing the
  // same size again gives the same addresses on a GPU.
  Status Share(Team& team, const Request& request, Status* outcome);

  void Release() { by_rank_.clear(); }
  bool held() const { return !by_rank_.empty(); }
  char* of(int rank) const { return by_rank_[rank].get(); }

 private:
  Status ImportAll(int rank, const Request& request, const std::vector<Message>& offers);

  std::vector<Memory> addresses_;
  std::vector<Memory> by_rank_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_SHARED_MEMORY_H_
