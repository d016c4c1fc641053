// A communicator of truesum's own, on which NCCL moves the rows and sums. No message of the
// program's can meet them there, no buffer of the program's is registered with it, and truesum may
// abort it. It is made from a new id, since a split would share whatever its parent shares.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_WIRE_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_WIRE_H_

#include <memory>
#include <thread>
#include <vector>

#include "plugin/nccl/library/library.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

struct Packet {
  char* data;
  size_t bytes;
  int peer;  // A rank of the team.
  bool outgoing;
};

// When the team fails, the wire is aborted, which ends its waiting kernels.
class Wire {
 public:
  Wire(const Library& nccl, Team& team) : nccl_(nccl), team_(team) {}
  ~Wire();
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;

  // Collective for the whole team. It joins the ranks of `circle`, and has NCCL connect them by
  // transferring `packets`, whose data lies in `memory`. After that, no transfer between the same
  // ranks waits for a peer's host. `*stop` will be set before any abort.
  Status Open(std::vector<int> circle, const Allgather& allgather,
              const std::vector<Packet>& packets, const Memory& memory, uint32_t* stop,
              Status* obstacle);

  // Enqueues the packets as one group.
  Status Transfer(const std::vector<Packet>& packets, void* stream);

  // NCCL's asynchronous error. It is safe from any thread.
  Status status();

 private:
  struct Line;

  Status Create(const Allgather& allgather, Status* obstacle);
  void StartAbort();

  const Library& nccl_;
  Team& team_;
  std::shared_ptr<Line> line_;
  bool open_ = false;
  std::thread aborter_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_WIRE_H_
