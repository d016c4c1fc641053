// A team is a group of ranks that reduce together. This class is one rank's part in it: what the C
// API hands out, and what stands beside a communicator.

#ifndef TRUESUM_PLUGIN_TEAM_TEAM_H_
#define TRUESUM_PLUGIN_TEAM_TEAM_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "plugin/device/device.h"
#include "plugin/team/executor.h"
#include "plugin/team/failure.h"
#include "plugin/team/membership.h"
#include "plugin/team/unix_bootstrap.h"

namespace truesum {

// A team is opened, then joined, and then given the executor of a route.
class Team {
 public:
  explicit Team(Settings settings) : Team(std::move(settings), nullptr, {}) {}
  // A team of some of the `whole`'s ranks, which fails with it. Messages give them their `names`.
  Team(Settings settings, Team* whole, std::vector<int> names);
  ~Team() { Close(); }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  // `ordinal` is a CUDA device, or -1 for the host. A failure does not keep the rank from joining,
  // where it tells the others. A team that will compute nothing on its GPU need not `use_gpu`.
  void Open(int rank, int size, int ordinal, bool use_gpu = true);
  bool has_device() const { return device_ != nullptr; }
  const Status& device_status() const { return device_status_; }

  // Collective; see Membership::Gather. `own` is any other reason why this rank cannot take part.
  Status Join(const Allgather& allgather, const Status& own, Status* outcome);
  void SetExecutor(std::unique_ptr<Executor> executor);
  // Starts the clock for one wait of set-up.
  KeepWaitingFor TimedWait() const { return SetUpTimeout(settings_, failure_, rank_); }

  // Enqueues valid, non-empty calls on `stream`, between the device's Begin and End. `internal`
  // calls are not counted. If it fails before anything is enqueued, the team stays usable.
  Status Run(std::vector<Call>& calls, void* stream, bool internal = false);

  // Waits for this rank's calls, then frees all that the team holds.
  void Close();
  bool closed() const { return bootstrap_ == nullptr; }

  // These ten are safe from any thread. A team that is `revoked` will be closed only later.
  Status status();
  // A late rank can complete a call from what a peer sent before that peer timed out. This also
  // reports that, at the cost of a system call for each peer.
  Status StatusWithPeers();
  void Abort(bool revoked = false);
  bool revoked() const { return revoked_; }
  bool CallsDone();
  void AwaitCalls();
  // Whether none of this rank's calls can be under way.
  bool idle();
  HeldMemory held_memory();
  std::shared_ptr<UnixBootstrap> shared_bootstrap();  // It is null once the team is closed.
  Failure& failure() { return failure_; }

  int rank() const { return rank_; }
  int size() const { return size_; }
  int NameOf(int rank) const { return names_.empty() ? rank : names_[rank]; }
  const Settings& settings() const { return settings_; }
  const Membership& membership() const { return membership_; }
  UnixBootstrap& bootstrap() { return *bootstrap_; }
  Device& device() { return *device_; }
  const std::shared_ptr<Device>& shared_device() { return device_; }
  int ordinal() const { return ordinal_; }
  bool has_executor() const { return executor_ != nullptr; }
  Executor& executor() { return *executor_; }

 private:
  const Settings settings_;
  const std::vector<int> names_;
  Failure own_failure_;
  Failure& failure_;
  int rank_ = -1;
  int size_ = 0;
  int ordinal_ = -1;
  Status device_status_;
  Membership membership_;
  std::atomic<bool> has_run_{false};
  std::atomic<bool> revoked_{false};
  std::vector<Choice> choices_;  // Kept between calls, to save allocating it.

  std::mutex mutex_;  // Held to change these pointers, and to use them from other threads.
  std::shared_ptr<UnixBootstrap> bootstrap_;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_TEAM_H_
