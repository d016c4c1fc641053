// The network route, on which NCCL moves the bytes and truesum's kernels do the rest. The stages of
// kernels/network/network_job.h run as a pipeline of steps. While the rows of step t and the sums
// of step t - 2 travel, the GPU gathers step t - 3, sums step t - 1 and scatters step t + 1. So
// steps take turns between the two halves of the scratch.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_EXECUTOR_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_EXECUTOR_H_

#include <array>
#include <map>
#include <optional>

#include "plugin/nccl/network/courier.h"
#include "plugin/nccl/network/network_watch.h"
#include "plugin/nccl/network/node_team.h"
#include "plugin/nccl/network/private_comm.h"
#include "plugin/plan/steps.h"

namespace truesum::nccl {

class NetworkExecutor final : public Executor {
 public:
  // The last two may be null. Without a courier, no rows are coded.
  NetworkExecutor(const Library& nccl, Team& team, const Bootstrap& bootstrap, Rails rails,
                  bool frugal, std::shared_ptr<SharedTransport> shared,
                  std::shared_ptr<Courier> courier);

  // These three are collective. The first gets the memory, of which `spare_bytes` must stay free.
  // The second, for two levels, has each node's ranks share memory. The third connects the nodes.
  Status Prepare(size_t spare_bytes, Status* obstacle);
  Status OpenNode(Status* obstacle);
  Status Connect(const Parent& parent, Status* obstacle);

  const Plan& plan() const override { return plan_; }
  Status Run(const std::vector<Call>& calls, std::vector<Choice>* choices) override;
  void Poll() override { watch_->Poll(); }
  HeldMemory held_memory() override;
  void Suspend() override;
  Status Resume() override;

 private:
  Progress* progress() const { return reinterpret_cast<Progress*>(progress_.get()); }
  bool InGraphs() const { return team_.device().captured() || !chains_.empty(); }
  int RowsOf(int node, RowKind kind) const;
  Status AllocateState();
  Status CompareCalls(const Call& call);
  NetworkJob JobFor(NetworkJob::Stage stage);
  void AddJobs(NetworkJob::Stage stage, int64_t t);
  void AddRows(int64_t t);
  void AddSums(int64_t t);
  void AddPacket(const Packet& packet, size_t header_bytes);
  bool Overlaps(void* stream);
  void AddRound(int64_t t);
  int64_t Rounds() const { return static_cast<int64_t>(steps_.size()) + 4; }
  Status RunSteps(void* stream);
  Status RunAsChain(const Cut& cut, void* stream);
  Status Enqueue(const std::vector<Call>& calls, std::vector<Choice>* choices);

  Team& team_;
  const Bootstrap& bootstrap_;
  const Rails rails_;
  const Rails::Place place_;
  const std::vector<int> clients_;
  const Plan plan_;
  Workspace workspace_;
  Memory progress_;
  std::shared_ptr<Courier> courier_;
  NodeTeam node_;
  PrivateComm private_comm_;
  std::optional<NetworkWatch> watch_;
  // With one hardware queue, each kind of call becomes a chain. Aborting NCCL waits for their end.
  bool one_queue_ = false;
  std::map<std::array<int64_t, 7>, std::unique_ptr<Chain>> chains_;

  // These are kept between calls, to save allocating them.
  std::vector<Cut> cuts_;
  std::vector<Step> steps_;
  std::vector<NetworkJob> jobs_;
  std::vector<Packet> packets_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_EXECUTOR_H_
