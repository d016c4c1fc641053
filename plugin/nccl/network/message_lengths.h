// Has all ranks of a team lengthen their coded rows at the same call; plan/lengthening.h says when
// and by how much.
//
// A rank that wants that summons the others along the tree. Each then stops counting calls for one
// allgather, on a thread of its own, so that no rank waits for another's program. The change holds
// from the first call that no rank has issued.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_MESSAGE_LENGTHS_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_MESSAGE_LENGTHS_H_

#include <atomic>
#include <mutex>
#include <thread>

#include "plugin/bootstrap/tree.h"
#include "plugin/plan/lengthening.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

class MessageLengths {
 public:
  MessageLengths(Team& team, std::shared_ptr<Tree> tree) : team_(team), tree_(std::move(tree)) {}
  ~MessageLengths();
  MessageLengths(const MessageLengths&) = delete;
  MessageLengths& operator=(const MessageLengths&) = delete;

  // Counts a call, and gives the least bits for each element of its rows.
  Status NextCall(Type type, int* least_bits);

  // These two are for the courier's thread, and do not wait.
  void NoteOverflow(Type type, int needed_bits, uint32_t piece);
  Status Poll();

 private:
  Status HoldRound();

  Team& team_;
  const std::shared_ptr<Tree> tree_;
  std::mutex mutex_;  // Guards the next three.
  Lengthening lengthening_;
  bool frozen_ = false;
  Status lost_;  // Why this rank may have missed a change.
  uint64_t rounds_ = 0;
  std::atomic<bool> in_round_{false};
  std::atomic<bool> stopping_{false};  // No round can end any more.
  std::thread round_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_MESSAGE_LENGTHS_H_
