// A communicator of truesum's own, on which NCCL moves the rows and sums. No message of the
// program's can meet them there, no buffer of the program's is registered with it, and truesum may
// abort it. It is made from a new id where that is possible, since a split would share whatever its
// parent shares, and no timeout could end the wait for it.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_COMM_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_COMM_H_

#include <future>
#include <memory>
#include <vector>

#include "plugin/nccl/network/bootstrap.h"
#include "plugin/nccl/network/private_handle.h"
#include "plugin/nccl/network/workspace.h"

namespace truesum::nccl {

// The program's communicator, whose config the private one inherits.
struct Parent {
  ncclComm_t handle;
  Config config;
  std::shared_ptr<SharedTransport> shared;  // It is null if the parent shares nothing.
};

// When the team fails, the private communicator is aborted or revoked, which ends its waiting
// kernels. Teams that share it fail with it.
class PrivateComm {
 public:
  PrivateComm(const Library& nccl, Team& team, const Bootstrap& bootstrap)
      : nccl_(nccl), team_(team), bootstrap_(bootstrap) {}
  ~PrivateComm();
  PrivateComm(const PrivateComm&) = delete;
  PrivateComm& operator=(const PrivateComm&) = delete;

  // Collective for the whole team. It joins the ranks in `members`, and has NCCL connect this one
  // to its `peers`. After that, no transfer between them waits for a peer's host. `*stop` will be
  // set before any abort.
  Status Open(const Parent& parent, const std::vector<int>& members, const std::set<int>& peers,
              const Workspace& workspace, uint32_t* stop, Status* obstacle);

  // These are collective, and free and restore what NCCL can.
  void Suspend();
  Status Resume();

  // Runs `launch`, which enqueues transfers, unless the communicator has failed or is interrupted.
  Status Launch(const std::function<Status()>& launch);
  // Enqueues the packets as one group.
  Status Transfer(const std::vector<Packet>& packets, void* stream);

  // NCCL's asynchronous error, and the memory that it reports. Both are safe from any thread.
  Status status();
  HeldMemory held_memory();

 private:
  Status Reuse(const Config& config, const std::vector<int>& members, SharedTransport& shared);
  Status Create(const Parent& parent, const std::vector<int>& members, Status* obstacle);
  Status Greet(const std::set<int>& peers, const Workspace& workspace);
  Status KeepWaiting(const KeepWaitingFor& timeout) const;
  Status Await(const std::future<Status>& result, const KeepWaitingFor& timeout,
               std::chrono::nanoseconds limit) const;
  Status Split(ncclComm_t parent, int leader);

  const Library& nccl_;
  Team& team_;
  const Bootstrap& bootstrap_;
  std::shared_ptr<PrivateHandle> handle_;
  std::vector<int> indexes_;  // By rank of the team, its rank in the handle.
  bool reused_ = false;
  bool open_ = false;
  bool suspended_ = false;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_COMM_H_
