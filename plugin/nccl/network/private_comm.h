// A communicator of truesum's own, on which NCCL moves the rows and sums. No message of the
// program's can meet them there, no buffer of the program's is registered with it, and truesum may
// abort it. It is made from a new id where that is possible, since a split would share whatever its
// parent shares, and no timeout could end the wait for it.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_COMM_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_COMM_H_

#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "plugin/nccl/library/config.h"
#include "plugin/nccl/library/library.h"
#include "plugin/nccl/network/bootstrap.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

struct Packet {
  char* data;
  size_t bytes;
  int peer;  // A rank of the team.
  bool outgoing;
};

// The program's communicator, whose config the private one inherits.
struct Parent {
  ncclComm_t handle;
  Config config;
};

// When the team fails, the private communicator is aborted or revoked, which ends its waiting
// kernels.
class PrivateComm {
 public:
  PrivateComm(const Library& nccl, Team& team, const Bootstrap& bootstrap)
      : nccl_(nccl), team_(team), bootstrap_(bootstrap) {}
  ~PrivateComm();
  PrivateComm(const PrivateComm&) = delete;
  PrivateComm& operator=(const PrivateComm&) = delete;

  // Collective for the whole team. It joins the ranks in `members`, and has NCCL connect them by
  // transferring `packets`, whose data lies in `memory`. After that, no transfer between the same
  // ranks waits for a peer's host. `*stop` will be set before any abort.
  Status Open(const Parent& parent, std::vector<int> members, const std::vector<Packet>& packets,
              const Memory& memory, uint32_t* stop, Status* obstacle);

  // Enqueues the packets as one group.
  Status Transfer(const std::vector<Packet>& packets, void* stream);

  // NCCL's asynchronous error, and the memory that it reports. Both are safe from any thread.
  Status status();
  size_t gpu_bytes();

 private:
  struct Handle;

  Status Create(const Parent& parent, Status* obstacle);
  Status KeepWaiting(const KeepWaitingFor& timeout) const;
  Status Await(const std::future<Status>& result, const KeepWaitingFor& timeout,
               std::chrono::nanoseconds limit) const;
  Status Split(ncclComm_t parent);
  void StartInterruption();

  const Library& nccl_;
  Team& team_;
  const Bootstrap& bootstrap_;
  std::shared_ptr<Handle> handle_;
  bool open_ = false;
  std::thread aborter_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_COMM_H_
