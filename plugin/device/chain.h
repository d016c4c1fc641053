// Kernels that follow each other, ours and NCCL's, as a graph that can be launched again and again.
//
// A launch that must follow another puts a wait into its hardware queue, and so holds up all later
// work in that queue, whatever its stream. A graph that is one line of kernels puts no wait there,
// unless it owns a user object, as NCCL's graphs do. So the captured graph is only kept, and a copy
// is launched. NCCL's host nodes depend on no kernel, and come first in it. NCCL's events are
// awaited before it, and recorded after it.

#ifndef TRUESUM_PLUGIN_DEVICE_CHAIN_H_
#define TRUESUM_PLUGIN_DEVICE_CHAIN_H_

#include <list>
#include <set>

#include "plugin/device/capture.h"
#include "plugin/device/device.h"

namespace truesum {

// It must outlive its launches.
class CudaChain final : public Chain {
 public:
  // Once `*stop` is set, the launches that are queued no longer call NCCL on the host.
  explicit CudaChain(const uint32_t* stop) : stop_(stop) {}

  // Captures `work`, which calls Note after each of its launches of a job.
  Status Record(const std::function<Status(cudaStream_t)>& work);
  Status Note(const NetworkJob& job, cudaStream_t recorder);

  Status Launch(const std::vector<NetworkJob>& jobs, void* stream) override;

 private:
  struct HostCall {
    cudaHostNodeParams parameters;
    const uint32_t* stop;
  };

  static void CallUnlessStopped(void* call);
  Status Copy();
  Status CopyKernel(cudaGraphNode_t node, Nodes* last);

  const uint32_t* const stop_;
  std::list<HostCall> host_calls_;
  std::shared_ptr<CUgraph_st> captured_;
  std::shared_ptr<CUgraph_st> line_;
  std::shared_ptr<CUgraphExec_st> executable_;
  Nodes nodes_;  // Those of the jobs.
  std::vector<NetworkJob> jobs_;
  std::set<cudaEvent_t> awaited_;
  std::set<cudaEvent_t> recorded_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_CHAIN_H_
