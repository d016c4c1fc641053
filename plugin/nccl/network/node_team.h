// The ranks of one node within a team that spans several. They form a team of their own, which
// takes the peer or the host route as any other would, but whose scratch is staging memory.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_NODE_TEAM_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_NODE_TEAM_H_

#include "plugin/nccl/network/workspace.h"
#include "plugin/peer/shared_buffers.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

class NodeTeam {
 public:
  NodeTeam(Team& whole, const Rails::Node& ranks, const Plan& plan, const Workspace& workspace);

  // Every rank of the node must have done the first before any does the second. That is collective,
  // and gives all of them the same `obstacle`.
  Status Listen();
  Status Open(Status* obstacle);

  // As in Executor. The workspace must be there when it resumes.
  void Suspend();
  Status Resume();
  HeldMemory held_memory() {
    return team_.size() > 1 ? team_.executor().held_memory() : HeldMemory{};
  }

  // Whether other teams use this staging memory too.
  bool shares_staging() const { return arenas_.held(); }

  Device& device() { return team_.device(); }
  // It is null for a rank that is alone.
  Executor* executor() { return team_.size() > 1 ? &team_.executor() : nullptr; }
  // A rank that is alone has no shared scratch, and uses `own` instead.
  Job SyncJob(Control* own);

 private:
  Status MapArenas(Status* obstacle);

  Team& whole_;
  const Rails::Node& ranks_;
  const Plan& plan_;
  const Workspace& workspace_;
  const SharedBuffers no_buffers_;
  Team team_;
  SharedMemory arenas_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_NODE_TEAM_H_
