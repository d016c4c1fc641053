// Whether a communicator may still be used, and by which thread. As in NCCL, one thread at a time
// issues calls, while any thread may ask for errors or abort.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_LIFECYCLE_H_
#define TRUESUM_PLUGIN_NCCL_COMM_LIFECYCLE_H_

#include <atomic>
#include <mutex>

#include "plugin/base/poll.h"
#include "plugin/nccl/library/errors.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

enum class State : uint8_t {
  kRunning,
  kSuspended,   // Its scratch is freed until it is resumed.
  kFinalizing,  // It is in progress until truesum's kernels have ended.
  kStopped,     // It takes no more sums, but may still have children, as after revoking.
  kFreed,       // It was aborted or destroyed, so its handle must not be used.
};

class Lifecycle {
 public:
  Lifecycle(const Library& nccl, const ncclComm_t& handle, Team& team)
      : nccl_(nccl), handle_(handle), team_(team) {}

  State state() const { return state_; }
  bool stopped() const { return state_ >= State::kStopped; }
  // Does nothing in any state but `from`.
  void Move(State from, State to) { state_.compare_exchange_strong(from, to); }
  // Does nothing in a state that is past `to`.
  void Advance(State to) {
    for (State now = state_; now < to && !state_.compare_exchange_weak(now, to);) continue;
  }

  // It is held while the team or the handle is in use.
  std::mutex& mutex() { return mutex_; }
  // Runs `work` under that mutex, unless the communicator has stopped.
  template <class Work>
  Status Exclusively(const Work& work) {
    if (team_.failure().in_forked_child()) return team_.status();
    const std::lock_guard lock(mutex_);
    return stopped() ? Stopped() : Catching(work);
  }

  // A non-blocking communicator is busy while threads of truesum's work on it. The program sees
  // that as ncclInProgress.
  bool busy() const { return background_threads_ > 0; }
  void AddBackgroundThreads(int change) { background_threads_ += change; }

  // Whether the handle is valid and NCCL is not in progress on it. The mutex must be held.
  bool NcclIsDone() const {
    return state_ != State::kFreed && StateOf(nccl_, handle_) != ncclInProgress;
  }

  // Waits while it is busy, unless NCCL is in progress too and would refuse a call itself.
  void AwaitIdle() {
    if (!busy()) return;
    PollUntil([this] {
      if (!busy()) return true;
      const std::lock_guard lock(mutex_);
      return !NcclIsDone();
    });
  }
  // Waits until NCCL is no longer in progress, and gives its result.
  Status AwaitNccl() {
    return Completed(nccl_, ncclInProgress, "NCCL", [this](ncclResult_t* state) {
      const std::lock_guard lock(mutex_);
      if (state_ == State::kFreed) return Stopped();
      *state = StateOf(nccl_, handle_);
      return Status{};
    });
  }

 private:
  const Library& nccl_;
  const ncclComm_t& handle_;
  Team& team_;
  std::atomic<State> state_{State::kRunning};
  std::atomic<int> background_threads_{0};
  std::mutex mutex_;
};

// Waits for a call of set-up, which holds the mutex, while `result` is ncclInProgress. Once the
// team has failed, as it does when it is aborted, the communicator is not touched again.
inline Status AwaitNccl(const Library& nccl, ncclComm_t comm, const Failure& failure,
                        ncclResult_t result) {
  return Completed(nccl, result, "setting up through NCCL", [&](ncclResult_t* state) -> Status {
    TRUESUM_TRY(failure.Get());
    *state = StateOf(nccl, comm);
    return {};
  });
}

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_LIFECYCLE_H_
