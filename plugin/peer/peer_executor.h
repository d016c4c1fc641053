// The executor of both routes inside a node. Its kernels read and write the other ranks' scratch,
// which lies in their GPUs' memory or in a shared host buffer.

#ifndef TRUESUM_PLUGIN_PEER_PEER_EXECUTOR_H_
#define TRUESUM_PLUGIN_PEER_PEER_EXECUTOR_H_

#include <atomic>
#include <optional>
#include <vector>

#include "plugin/peer/shared_buffers.h"
#include "plugin/peer/watch.h"

namespace truesum {

class PeerExecutor final : public Executor {
 public:
  PeerExecutor(Team& team, const Plan& plan, const SharedBuffers& buffers)
      : team_(team), device_(team.device()), plan_(plan), buffers_(buffers) {}
  PeerExecutor(const PeerExecutor&) = delete;
  PeerExecutor& operator=(const PeerExecutor&) = delete;

  // Collective. Shares the scratch and tests it. All ranks get an `obstacle` if that fails on any.
  Status Open(Status* obstacle);
  // Collective, once the team has chosen this route. It readies it for the program's calls.
  Status Start(Status* obstacle);

  const Plan& plan() const override { return plan_; }
  Status Run(const std::vector<Call>& calls, std::vector<Choice>* choices) override;
  const Peers* peers() const override { return &peers_; }
  void Poll() override { watch_->CheckSignatures(); }
  // Adds the larger of the pipeline's two staging buffers, which makes long calls faster. It comes
  // before the first call, so a call has the same buffer on all ranks, whichever of them replay it
  // from a graph. If any rank lacks the room, all keep the small buffer.
  Status Grow() override;
  HeldMemory held_memory() override;
  void Suspend() override;
  Status Resume() override;

  // Runs `work`, and ends its kernels if they wait for a few seconds. A failure there only rules
  // out this route, so it is kept apart from the team's.
  Status WithDeadline(const std::function<Status()>& work);
  // Enqueues a call of set-up's, so many `times` and with this kernel. A direct one's tensors must
  // lie in the scratch.
  Status Rehearse(const Call& call, Kernel kernel, int times);
  void Adopt(const Thresholds& measured) {
    SetThresholds(measured, team_.settings().shared, &plan_);
  }

 private:
  bool in_host_memory() const { return plan_.layout.in_host_memory; }
  bool ReleasesNextKernel(const Call& call) const {
    return team_.settings().releases_next_kernel && !call.late_next_kernel;
  }
  Status AllocateControl();
  Status ShareScratch(const Status& own, Status* outcome);
  Status ShareLargeStaging(const Status& own, Status* outcome);
  Status Reset(char* scratch);
  // Completes the choice, and makes the job of it.
  Job Prepare(const Call& call, Choice& choice, uint32_t place, bool large_staging,
              Reduction* reduction);
  Status CheckRoomForAddends(const Call& call) const;
  Status EnqueueAlone(const Call* calls, Choice* choices, size_t count, bool* started);
  Status Enqueue(const std::vector<Call>& calls, std::vector<Choice>* choices, bool* started);

  Team& team_;
  Device& device_;
  Plan plan_;
  const SharedBuffers& buffers_;
  Peers peers_ = {};
  Memory status_page_;
  const std::unique_ptr<Device> host_ = OpenHost();
  Memory control_addresses_;
  Memory control_;  // Only beside scratch in host memory.
  SharedMemory scratch_;
  SharedMemory large_staging_;
  std::atomic<bool> has_large_staging_{false};  // It stays set during a suspension.
  std::vector<Job> jobs_;                       // Kept between calls, to save allocating it.
  std::vector<GroupJob> group_jobs_;
  std::optional<Watch> watch_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_PEER_EXECUTOR_H_
