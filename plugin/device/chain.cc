#include "plugin/device/chain.h"

#include <algorithm>
#include <cstring>

#include "plugin/device/cuda_driver.h"

namespace truesum {

Status CudaChain::Record(const std::function<Status(cudaStream_t)>& work) {
  TRUESUM_TRY(Capture(work, &captured_));
  TRUESUM_TRY(Copy());
  return Instantiate(line_.get(), &executable_);
}

Status CudaChain::Note(const NetworkJob& job, cudaStream_t recorder) {
  CaptureState capture;
  TRUESUM_TRY(ReadCapture(recorder, &capture));
  nodes_.push_back(capture.last_nodes.at(0));
  jobs_.push_back(job);
  return {};
}

// Only the driver knows NCCL's kernels, since NCCL has a CUDA runtime of its own.
Status CudaChain::CopyKernel(cudaGraphNode_t node, Nodes* last) {
  CUDA_KERNEL_NODE_PARAMS parameters = {};
  TRUESUM_CUDA(Cu().cuGraphKernelNodeGetParams(node, &parameters));
  cudaGraphNode_t copy = nullptr;
  TRUESUM_CUDA(
      Cu().cuGraphAddKernelNode(&copy, line_.get(), last->data(), last->size(), &parameters));
  TRUESUM_CUDA(Cu().cuGraphKernelNodeCopyAttributes(copy, node));
  std::replace(nodes_.begin(), nodes_.end(), node, copy);
  *last = {copy};
  return {};
}

// After an abort nothing empties NCCL's queue of operations, and a call that finds it full never
// ends.
void CudaChain::CallUnlessStopped(void* call) {
  const auto& [parameters, stop] = *static_cast<const HostCall*>(call);
  if (__atomic_load_n(stop, __ATOMIC_ACQUIRE) == 0) parameters.fn(parameters.userData);
}

Status CudaChain::Copy() {
  cudaGraph_t line = nullptr;
  TRUESUM_CUDA(cudaGraphCreate(&line, 0));
  line_.reset(line, cudaGraphDestroy);
  Nodes all;
  TRUESUM_TRY(SortNodes(captured_.get(), &all));
  Nodes kernels;
  Nodes last;
  for (cudaGraphNode_t node : all) {
    cudaGraphNodeType type = {};
    TRUESUM_CUDA(cudaGraphNodeGetType(node, &type));
    cudaEvent_t event = nullptr;
    if (type == cudaGraphNodeTypeKernel) {
      kernels.push_back(node);
    } else if (type == cudaGraphNodeTypeHost) {
      HostCall& call = host_calls_.emplace_back(HostCall{{}, stop_});
      TRUESUM_CUDA(cudaGraphHostNodeGetParams(node, &call.parameters));
      const cudaHostNodeParams parameters = {CallUnlessStopped, &call};
      cudaGraphNode_t copy = nullptr;
      TRUESUM_CUDA(cudaGraphAddHostNode(&copy, line, last.data(), last.size(), &parameters));
      last = {copy};
    } else if (type == cudaGraphNodeTypeWaitEvent) {
      TRUESUM_CUDA(cudaGraphEventWaitNodeGetEvent(node, &event));
      awaited_.insert(event);
    } else if (type == cudaGraphNodeTypeEventRecord) {
      TRUESUM_CUDA(cudaGraphEventRecordNodeGetEvent(node, &event));
      recorded_.insert(event);
    } else if (type != cudaGraphNodeTypeEmpty) {
      // The captured graph gives the same sums, and only holds up the queue.
      line_ = captured_;
      awaited_ = recorded_ = {};
      return {};
    }
  }
  for (cudaGraphNode_t node : kernels) TRUESUM_TRY(CopyKernel(node, &last));
  return {};
}

Status CudaChain::Launch(const std::vector<NetworkJob>& jobs, void* stream) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): padding only costs an update.
    if (memcmp(&jobs[i], &jobs_.at(i), sizeof(NetworkJob)) == 0) continue;
    jobs_[i] = jobs[i];
    CUDA_KERNEL_NODE_PARAMS parameters = {};
    TRUESUM_CUDA(Cu().cuGraphKernelNodeGetParams(nodes_[i], &parameters));
    void* arguments[] = {&jobs_[i]};
    parameters.kernelParams = arguments;
    parameters.extra = nullptr;
    TRUESUM_CUDA(Cu().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[i], &parameters));
  }
  auto* queue = static_cast<cudaStream_t>(stream);
  for (cudaEvent_t event : awaited_) TRUESUM_CUDA(cudaStreamWaitEvent(queue, event, 0));
  TRUESUM_CUDA(cudaGraphLaunch(executable_.get(), queue));
  for (cudaEvent_t event : recorded_) TRUESUM_CUDA(cudaEventRecord(event, queue));
  return {};
}

}  // namespace truesum
