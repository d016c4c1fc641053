// What truesum keeps beside one NCCL communicator. Each member has one job, and the methods here
// are only those that end the work of all of them.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_COMMUNICATOR_H_
#define TRUESUM_PLUGIN_NCCL_COMM_COMMUNICATOR_H_

#include <atomic>
#include <memory>

#include "plugin/nccl/comm/audit.h"
#include "plugin/nccl/comm/call_queue.h"
#include "plugin/nccl/comm/connected_peers.h"
#include "plugin/nccl/comm/family.h"
#include "plugin/nccl/comm/scaled_ops.h"
#include "plugin/report/counters.h"

namespace truesum::nccl {

struct Communicator {
  // `unseen` is the handle of a communicator whose creation truesum has missed.
  Communicator(const Library& nccl, Config own_config, uint64_t key, ncclComm_t unseen = nullptr);
  ~Communicator() { team.Close(); }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  // The team's failure, if the program is to see it. In audit mode and when off, results are NCCL's
  // alone, and so are errors.
  Status OwnFailure();

  // Ends waiting kernels and set-up, for good. It gives a thread that is in a call a moment to
  // leave.
  void Stop(State state);
  // Stops it only if a call may be under way, as a shrink with NCCL_SHRINK_ABORT does.
  void Interrupt();
  // Frees the team. NCCL's kernels must no longer be using its scratch.
  void Release();

  const Config config;
  ncclComm_t handle;
  std::atomic<uint64_t> logged_sums{0};
  Family family;
  ConnectedPeers connected_peers;
  ScaledOps scaled_ops;
  UnchosenCounts unchosen;
  Windows windows;
  Team team;
  Lifecycle lifecycle;
  SetUp set_up;
  CallQueue queue;
  Audit audit{team};
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_COMMUNICATOR_H_
