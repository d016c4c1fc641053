// The network route's scratch. A route that shares its transport has only its state to itself. The
// rest then lies in an arena, and so does the staging memory of a node that has peer memory.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_WORKSPACE_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_WORKSPACE_H_

#include "plugin/nccl/network/shared_transport.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

struct Arena {
  std::unique_ptr<Device> device;  // It keeps the routes' calls in order.
  Memory memory;                   // The staging memory comes first.
  Descriptor handle;
};

class Workspace {
 public:
  struct Half {
    char* outgoing;
    char* incoming;
    char* sums;
  };

  // `shared` may be null.
  Workspace(Team& team, const NetworkScratch& sizes, std::shared_ptr<SharedTransport> shared)
      : team_(team), sizes_(sizes), shared_(std::move(shared)) {}

  // What Allocate and the staging memory would still take, and what Allocate has taken.
  size_t NeededBytes() const;
  size_t HeldBytes() const;

  Status Allocate();
  void Release();

  const Memory& own() const { return own_; }  // It is null after Release.
  const std::shared_ptr<Arena>& arena() const { return arena_; }
  const std::shared_ptr<SharedTransport>& shared() const { return shared_; }
  NetworkState* state() const { return reinterpret_cast<NetworkState*>(own_.get()); }
  Half HalfOf(int64_t step) const;
  char* overflow() const { return halves_ + 2 * sizes_.half_bytes(); }

  // Has `work` follow that of the other routes in the arena.
  Status InTurn(void* stream, const std::function<Status()>& work) const;

 private:
  size_t OwnBytes() const { return shared_ != nullptr ? sizeof(NetworkState) : sizes_.bytes(); }
  Status JoinArena();

  Team& team_;
  const NetworkScratch& sizes_;
  const std::shared_ptr<SharedTransport> shared_;
  Memory own_;
  std::shared_ptr<Arena> arena_;
  char* halves_ = nullptr;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_WORKSPACE_H_
