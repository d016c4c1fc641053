// The network route, on which NCCL moves the bytes and truesum's kernels do the rest. The stages of
// kernels/network/network_job.h run as a pipeline of steps. While the rows of step t and the sums
// of step t - 2 travel, the GPU gathers step t - 3, sums step t - 1 and scatters step t + 1. So
// steps take turns between the two halves of the scratch.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_EXECUTOR_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_EXECUTOR_H_

#include <optional>

#include "plugin/nccl/network/network_watch.h"
#include "plugin/nccl/network/node_team.h"
#include "plugin/nccl/network/private_comm.h"
#include "plugin/plan/steps.h"

namespace truesum::nccl {

class NetworkExecutor final : public Executor {
 public:
  NetworkExecutor(const Library& nccl, Team& team, const Bootstrap& bootstrap, Rails rails,
                  bool frugal);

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
  struct Half {
    char* outgoing;
    char* incoming;
    char* sums;
  };

  Progress* progress() const { return reinterpret_cast<Progress*>(progress_.get()); }
  Half HalfOf(int64_t step) const;
  int RowsOf(int node, RowKind kind) const;
  Status AllocateState();
  Status CompareCalls(const Call& call);
  void AddJobs(NetworkJob::Stage stage, int64_t t);
  void AddRows(int64_t t);
  void AddSums(int64_t t);
  void AddPacket(const Packet& packet, size_t header_bytes);
  bool Overlaps(void* stream);
  Status RunSteps(void* stream);
  Status Enqueue(const std::vector<Call>& calls);

  Team& team_;
  const Bootstrap& bootstrap_;
  const Rails rails_;
  const Rails::Place place_;
  const std::vector<int> clients_;
  const Plan plan_;
  Memory scratch_;
  Memory progress_;
  NodeTeam node_;
  PrivateComm private_comm_;
  std::optional<NetworkWatch> watch_;

  // These are kept between calls, to save allocating them.
  std::vector<Step> steps_;
  std::vector<NetworkJob> jobs_;
  std::vector<Packet> packets_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_EXECUTOR_H_
