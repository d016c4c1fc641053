// What truesum keeps beside one NCCL communicator.
//
// As in NCCL, one thread at a time issues calls, while any thread may ask for errors or abort. The
// communicator's state has three independent parts: how far its set-up has come (Stage), where it
// is in its life (Life), and whether its team has failed (Failure).

#ifndef TRUESUM_PLUGIN_NCCL_COMM_COMMUNICATOR_H_
#define TRUESUM_PLUGIN_NCCL_COMM_COMMUNICATOR_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/nccl/comm/audit.h"
#include "plugin/nccl/comm/config.h"
#include "plugin/nccl/comm/connected_peers.h"
#include "plugin/nccl/comm/family.h"
#include "plugin/nccl/comm/scaled_ops.h"
#include "plugin/nccl/comm/set_up.h"
#include "plugin/nccl/comm/windows.h"
#include "plugin/report/counters.h"

namespace truesum::nccl {

enum class Life : uint8_t {
  kRunning,
  kSuspended,   // Its scratch is freed until it is resumed.
  kFinalizing,  // It is in progress until truesum's kernels have ended.
  kStopped,     // It takes no more sums, but may still have children, as after revoking.
  kFreed,       // It was aborted or destroyed, so its handle must not be used.
};

class Communicator {
 public:
  Communicator(const Library& nccl, const Config& config, uint64_t key)
      : nccl_(nccl), config_(config), family_(key), team_(SettingsFor(config)) {}
  ~Communicator() { team_.Close(); }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  ncclComm_t handle() const { return handle_; }
  ncclComm_t* handle_slot() { return &handle_; }
  const Config& config() const { return config_; }
  Life life() const { return life_; }
  bool stopped() const { return life_ >= Life::kStopped; }
  Family& family() { return family_; }
  ConnectedPeers& connected_peers() { return connected_peers_; }
  Windows& windows() { return windows_; }
  ScaledOps& scaled_ops() { return scaled_ops_; }
  UnchosenCounts& unchosen() { return unchosen_; }
  SetUp& set_up() { return set_up_; }
  Team& team() { return team_; }
  // The same on all ranks once they have met, and 0 if truesum does not run on them.
  uint64_t id() const { return takes_sums() ? team_.membership().id() : 0; }
  bool takes_sums() const {
    return set_up_.stage() == Stage::kJoined || set_up_.stage() == Stage::kRouted;
  }
  // Whether the next collective of any kind must complete the set-up.
  bool awaits_first_collective() const { return set_up_.stage() == Stage::kJoined; }

  // Whether both are ranks of one team whose sums go over the network.
  bool OnOneNetworkWith(const Communicator& other) const {
    return set_up_.on_network() && other.set_up_.on_network() && id() == other.id();
  }

  // Fails as NCCL would for a communicator that is not ready for a call. After it, the team knows
  // its rank and size.
  Status CheckReady();

  // Tells the ranks that have found this one at creation that it is not coming.
  void Withdraw();
  // These run the steps of SetUp, and fail the team if they fail.
  // `follow_parent` comes first, once the team is open.
  void Meet(const std::function<void(Rendezvous&)>& follow_parent = nullptr);
  Status CompleteSetUp(const Call* first_sum);

  // The team's failure, if the program is to see it. In audit mode and when off, results are NCCL's
  // alone, and so are errors.
  Status OwnFailure();

  // Whether Run is sure to return without waiting for another rank, or is allowed to wait.
  bool runs_at_once();

  // Every call on the communicator, NCCL's too, is enqueued between Begin and End, which keeps all
  // of them in issue order. If NCCL is still launching in the background, End waits for Settle.
  Status Begin(const StreamSet& streams);
  void End(bool nccl_in_progress);
  // To be called when NCCL has finished whatever it was doing on the communicator.
  void Settle();

  // Enqueues sums. With `beside`, they do not hold up what follows them on the stream before End.
  Status Run(std::vector<Call>& calls, bool beside);

  // Marks the present point in the stream as the one from which a later Run goes `beside` it.
  // Returns false where that is not possible, which is on the host and in a graph.
  bool ForkAhead();
  // These three are as in Device.
  Status AsOneGraph(void* stream, const Enqueue& work);
  bool IsCapturing(void* stream);
  bool NoteTransfer(void* stream);

  // In audit mode, these say whether to sample a call, and run the two steps of Audit.
  bool AuditDue(Type type) { return audit_.Due(type); }
  Status KeepInput(const Call& call);
  Status Compare(const Call& call);

  HeldMemory held_memory();

  // Returns how many sums were logged before this one.
  uint64_t CountLoggedSum() { return logged_sums_++; }

  // A non-blocking communicator is busy while threads of truesum's work on it. The program sees
  // that as ncclInProgress.
  bool busy() const { return background_tasks_ > 0; }
  void AddBackgroundTasks(int change) { background_tasks_ += change; }
  // Waits while it is busy, unless NCCL is in progress too and would refuse a call itself.
  void AwaitIdle() {
    while (busy() && WaitAMoment()) continue;
  }
  // Waits until NCCL is no longer in progress, and gives its result.
  Status AwaitNccl();

  void Suspend();
  // Leaves kSuspended. RestoreScratch must follow, and is collective.
  void Resume() { Move(Life::kSuspended, Life::kRunning); }
  void RestoreScratch();
  void Finalize() { Move(Life::kRunning, Life::kFinalizing); }
  // Ends waiting kernels and set-up, for good. It gives a thread that is in a call a moment to
  // leave.
  void Stop(Life life);
  // Stops the communicator only if a call may be under way, as a shrink with NCCL_SHRINK_ABORT
  // does.
  void Interrupt();
  // Frees the team. NCCL's kernels must no longer be using its scratch.
  void Release();

 private:
  template <class Work>
  Status Exclusively(const Work& work);
  void Move(Life from, Life to) { life_.compare_exchange_strong(from, to); }
  bool WaitAMoment();
  Status CheckRouted();
  void EndOpenCall();

  const Library& nccl_;
  const Config config_;
  ncclComm_t handle_ = nullptr;
  std::atomic<Life> life_{Life::kRunning};
  std::atomic<int> background_tasks_{0};
  std::atomic<uint64_t> logged_sums_{0};
  Family family_;
  ConnectedPeers connected_peers_;
  ScaledOps scaled_ops_;
  UnchosenCounts unchosen_;
  Windows windows_;
  Team team_;
  SetUp set_up_{nccl_, handle_, config_, team_, windows_.buffers()};
  Audit audit_{team_};

  std::mutex work_;                      // Held while the team or the handle is in use.
  std::optional<StreamSet> open_call_;   // From Begin to End.
  std::atomic<bool> ends_later_{false};  // Its End waits for Settle.
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_COMMUNICATOR_H_
