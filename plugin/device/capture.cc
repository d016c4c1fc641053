#include "plugin/device/capture.h"

#include <map>

#include "plugin/device/cuda_driver.h"

// CUDA 13 gave these functions the names of their forerunners.
#if CUDART_VERSION >= 13000
// NOLINTBEGIN(readability-identifier-naming)
#define cudaStreamGetCaptureInfo_v3 cudaStreamGetCaptureInfo
#define cudaStreamUpdateCaptureDependencies_v2 cudaStreamUpdateCaptureDependencies
#define cudaGraphRemoveDependencies_v2 cudaGraphRemoveDependencies
#define cudaGraphGetEdges_v2 cudaGraphGetEdges
#define cudaGraphAddDependencies_v2 cudaGraphAddDependencies
// NOLINTEND(readability-identifier-naming)
#endif

namespace truesum {

Status ReadCapture(cudaStream_t stream, CaptureState* state) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  CudaId id = 0;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  TRUESUM_CUDA(cudaStreamGetCaptureInfo_v3(stream, &status, &id, &graph, &nodes, &edges, &count));
  if (status == cudaStreamCaptureStatusInvalidated) {
    return {TRUESUM_CUDA_ERROR, "an earlier CUDA error has invalidated the stream's capture"};
  }
  if (status == cudaStreamCaptureStatusActive) *state = {id, graph, {nodes, nodes + count}};
  return {};
}

Status FollowNodes(cudaStream_t stream, Nodes nodes, unsigned flags) {
  TRUESUM_CUDA(
      cudaStreamUpdateCaptureDependencies_v2(stream, nodes.data(), nullptr, nodes.size(), flags));
  return {};
}

Status MoveNode(cudaGraph_t graph, cudaGraphNode_t node, const Nodes& before, const Nodes& now) {
  for (cudaGraphNode_t from : before) {
    TRUESUM_CUDA(cudaGraphRemoveDependencies_v2(graph, &from, &node, nullptr, 1));
  }
  for (cudaGraphNode_t from : now) {
    TRUESUM_CUDA(cudaGraphAddDependencies_v2(graph, &from, &node, nullptr, 1));
  }
  return {};
}

Status SortNodes(cudaGraph_t graph, Nodes* in_order) {
  size_t count = 0;
  TRUESUM_CUDA(cudaGraphGetNodes(graph, nullptr, &count));
  Nodes all(count);
  TRUESUM_CUDA(cudaGraphGetNodes(graph, all.data(), &count));
  TRUESUM_CUDA(cudaGraphGetEdges_v2(graph, nullptr, nullptr, nullptr, &count));
  Nodes from(count);
  Nodes to(count);
  std::vector<cudaGraphEdgeData> kinds(count);
  if (count > 0)
    TRUESUM_CUDA(cudaGraphGetEdges_v2(graph, from.data(), to.data(), kinds.data(), &count));
  std::map<cudaGraphNode_t, Nodes> followers;
  std::map<cudaGraphNode_t, int> waits;
  for (size_t i = 0; i < count; ++i) {
    followers[from[i]].push_back(to[i]);
    ++waits[to[i]];
  }
  for (cudaGraphNode_t node : all) {
    if (waits[node] == 0) in_order->push_back(node);
  }
  for (size_t i = 0; i < in_order->size(); ++i) {
    for (cudaGraphNode_t follower : followers[(*in_order)[i]]) {
      if (--waits[follower] == 0) in_order->push_back(follower);
    }
  }
  return {};
}

Status Capture(const std::function<Status(cudaStream_t)>& enqueue,
               std::shared_ptr<CUgraph_st>* graph) {
  cudaStream_t recorder = nullptr;
  TRUESUM_CUDA(cudaStreamCreateWithFlags(&recorder, cudaStreamNonBlocking));
  const std::shared_ptr<void> held_recorder(recorder, cudaStreamDestroy);
  TRUESUM_CUDA(cudaStreamBeginCapture(recorder, cudaStreamCaptureModeRelaxed));
  Status enqueued = Catching([&] { return enqueue(recorder); });
  cudaGraph_t captured = nullptr;
  TRUESUM_CUDA(cudaStreamEndCapture(recorder, &captured));
  graph->reset(captured, cudaGraphDestroy);
  return enqueued;
}

Status Instantiate(cudaGraph_t graph, std::shared_ptr<CUgraphExec_st>* executable) {
  cudaGraphExec_t made = nullptr;
  TRUESUM_CUDA(cudaGraphInstantiate(&made, graph, 0));
  executable->reset(made, cudaGraphExecDestroy);
  return {};
}

// CUDA keeps a graph that is running until it has ended.
Status LaunchAsGraph(cudaStream_t stream, const std::function<Status(cudaStream_t)>& enqueue) {
  std::shared_ptr<CUgraph_st> graph;
  TRUESUM_TRY(Capture(enqueue, &graph));
  std::shared_ptr<CUgraphExec_st> executable;
  TRUESUM_TRY(Instantiate(graph.get(), &executable));
  TRUESUM_CUDA(cudaGraphLaunch(executable.get(), stream));
  return {};
}

}  // namespace truesum
