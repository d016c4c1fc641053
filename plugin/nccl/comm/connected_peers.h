// What NCCL has had to connect on a communicator so far. NCCL connects two ranks at their first
// transfer and all ranks at their first collective, and the host waits for the others while it
// does.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_CONNECTED_PEERS_H_
#define TRUESUM_PLUGIN_NCCL_COMM_CONNECTED_PEERS_H_

#include <set>
#include <utility>

namespace truesum::nccl {

class ConnectedPeers {
 public:
  void NoteCollective() { had_collective_ = true; }
  void NoteTransfer(int peer, bool outgoing) { transfers_.insert({peer, outgoing}); }

  bool HadTransfer(int peer, bool outgoing) const { return transfers_.count({peer, outgoing}) > 0; }

  // Whether this is a first transfer that comes before any collective has connected the ranks. Both
  // of its ends give the same answer.
  bool IsFirst(int peer, bool outgoing) const {
    return !had_collective_ && !HadTransfer(peer, outgoing);
  }

 private:
  bool had_collective_ = false;
  std::set<std::pair<int, bool>> transfers_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_CONNECTED_PEERS_H_
