#include "plugin/device/chain.h"

#include <cstring>

#include "plugin/device/cuda_driver.h"

namespace truesum {

Status CudaChain::Record(const std::function<Status(cudaStream_t)>& work) {
  TRUESUM_TRY(Capture(work, &graph_));
  TRUESUM_TRY(Straighten());
  return Instantiate(graph_.get(), &executable_);
}

Status CudaChain::Note(const NetworkJob& job, cudaStream_t recorder) {
  CaptureState capture;
  TRUESUM_TRY(ReadCapture(recorder, &capture));
  nodes_.push_back(capture.last_nodes.at(0));
  jobs_.push_back(job);
  return {};
}

Status CudaChain::Straighten() {
  Nodes all;
  TRUESUM_TRY(TakeApart(graph_.get(), &all));
  Nodes line;
  Nodes others;
  for (cudaGraphNode_t node : all) {
    cudaGraphNodeType type = {};
    TRUESUM_CUDA(cudaGraphNodeGetType(node, &type));
    cudaEvent_t event = nullptr;
    if (type == cudaGraphNodeTypeWaitEvent) {
      TRUESUM_CUDA(cudaGraphEventWaitNodeGetEvent(node, &event));
      awaited_.insert(event);
    } else if (type == cudaGraphNodeTypeEventRecord) {
      TRUESUM_CUDA(cudaGraphEventRecordNodeGetEvent(node, &event));
      recorded_.insert(event);
    } else if (type == cudaGraphNodeTypeHost && getenv("CHAIN")) {
      TRUESUM_CUDA(cudaGraphHostNodeGetParams(node, &hosts_.emplace_back()));
      TRUESUM_CUDA(cudaGraphDestroyNode(node));
    } else {
      (type == cudaGraphNodeTypeHost ? line : others).push_back(node);
    }
    if (event != nullptr) TRUESUM_CUDA(cudaGraphDestroyNode(node));
  }
  line.insert(line.end(), others.begin(), others.end());
  for (size_t i = 1; i < line.size(); ++i) TRUESUM_TRY(MoveNode(graph_.get(), line[i], {}, {line[i - 1]}));
  return {};
}

Status CudaChain::Launch(const std::vector<NetworkJob>& jobs, void* stream) {
  for (size_t i = 0; i < jobs.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): padding only costs an update.
    if (memcmp(&jobs[i], &jobs_.at(i), sizeof(NetworkJob)) == 0) continue;
    jobs_[i] = jobs[i];
    cudaKernelNodeParams parameters = {};
    TRUESUM_CUDA(cudaGraphKernelNodeGetParams(nodes_[i], &parameters));
    void* arguments[] = {&jobs_[i]};
    parameters.kernelParams = arguments;
    TRUESUM_CUDA(cudaGraphExecKernelNodeSetParams(executable_.get(), nodes_[i], &parameters));
  }
  auto* queue = static_cast<cudaStream_t>(stream);
  for (auto& host : hosts_) host.fn(host.userData);
  for (cudaEvent_t event : awaited_) TRUESUM_CUDA(cudaStreamWaitEvent(queue, event, 0));
  TRUESUM_CUDA(cudaGraphLaunch(executable_.get(), queue));
  for (cudaEvent_t event : recorded_) TRUESUM_CUDA(cudaEventRecord(event, queue));
  return {};
}

}  // namespace truesum
