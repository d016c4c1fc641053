// Kernels that follow each other, ours and NCCL's, as a graph that can be launched again and again.
//
// A launch that must follow another puts a wait into its hardware queue, and so holds up all later
// work in that queue, whatever its stream. A graph that is one line of kernels puts no wait there.
// NCCL's other nodes would break the line. Those for the host depend on no kernel, and move to its
// start. Its events are awaited before the graph, and recorded after it.

#ifndef TRUESUM_PLUGIN_DEVICE_CHAIN_H_
#define TRUESUM_PLUGIN_DEVICE_CHAIN_H_

#include <set>

#include "plugin/device/capture.h"
#include "plugin/device/device.h"

namespace truesum {

class CudaChain final : public Chain {
 public:
  // Captures `work`, which calls Note after each of its launches of a job.
  Status Record(const std::function<Status(cudaStream_t)>& work);
  Status Note(const NetworkJob& job, cudaStream_t recorder);

  Status Launch(const std::vector<NetworkJob>& jobs, void* stream) override;

 private:
  Status Straighten();

  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
  Nodes nodes_;  // Those of the jobs.
  std::vector<NetworkJob> jobs_;
  std::set<cudaEvent_t> awaited_;
  std::set<cudaEvent_t> recorded_;
  std::vector<cudaHostNodeParams> hosts_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_CHAIN_H_
