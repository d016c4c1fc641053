// The thread that carries the overflow of coded rows; see kernels/network/overflow.h. It uses
// neither CUDA nor NCCL. It holds at most one piece's overflow to send, and a few pieces' that have
// come, since no rank gets further ahead of another.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_COURIER_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_COURIER_H_

#include <atomic>
#include <thread>

#include "plugin/bootstrap/parcels.h"
#include "plugin/nccl/network/bootstrap.h"
#include "plugin/nccl/network/message_lengths.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

class Courier {
 public:
  Courier(Team& team, std::shared_ptr<Tree> tree)
      : team_(team),
        tree_(tree),
        parcels_(team.rank(), team.size()),
        lengths_(team, std::move(tree)) {}
  ~Courier();
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;

  // Collective. Unless every rank reaches all of its `clients`, all get an obstacle.
  Status Open(const Bootstrap& bootstrap, const std::vector<int>& clients, Status* obstacle);
  // From now on, it answers the kernels whose Progress this is.
  void Serve(std::shared_ptr<const Progress> progress);

  Mailbox* mailbox() const { return reinterpret_cast<Mailbox*>(mailbox_.get()); }
  MessageLengths& lengths() { return lengths_; }

 private:
  Status Start();
  void Run();
  Status Tend();
  Status CarryOut(const Mailbox::Request& request, bool* done);

  Team& team_;
  const std::shared_ptr<Tree> tree_;
  Parcels parcels_;
  MessageLengths lengths_;
  Memory mailbox_;
  std::shared_ptr<const Progress> progress_;  // It is set before the next.
  std::atomic<bool> serving_{false};
  std::atomic<bool> greeted_{false};
  Failure greeting_failure_;
  std::atomic<bool> stopping_{false};
  Parcels::Clock::time_point busy_until_;
  std::thread thread_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_COURIER_H_
