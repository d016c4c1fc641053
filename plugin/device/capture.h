// Reading and editing the graph that a stream is capturing.

#ifndef TRUESUM_PLUGIN_DEVICE_CAPTURE_H_
#define TRUESUM_PLUGIN_DEVICE_CAPTURE_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <vector>

#include "plugin/base/status.h"

namespace truesum {

using CudaId = unsigned long long;  // NOLINT(google-runtime-int): CUDA's type.
using Nodes = std::vector<cudaGraphNode_t>;

struct CaptureState {
  CudaId id = 0;
  cudaGraph_t graph = nullptr;  // Null unless the stream is capturing.
  Nodes last_nodes;             // Those that the next captured node will follow.
};

// Fails if an earlier error has invalidated the stream's capture.
Status ReadCapture(cudaStream_t stream, CaptureState* state);

// Makes the next captured node follow `nodes`; `flags` says whether as well or instead.
Status FollowNodes(cudaStream_t stream, Nodes nodes, unsigned flags);

// Makes `node` follow the nodes `now`, and no longer the nodes `before`.
Status MoveNode(cudaGraph_t graph, cudaGraphNode_t node, const Nodes& before, const Nodes& now);

// Gives a graph's nodes in an order that its edges allow.
Status SortNodes(cudaGraph_t graph, Nodes* in_order);

// Captures what `enqueue` puts on a stream.
Status Capture(const std::function<Status(cudaStream_t)>& enqueue,
               std::shared_ptr<CUgraph_st>* graph);
Status Instantiate(cudaGraph_t graph, std::shared_ptr<CUgraphExec_st>* executable);

// Captures what `enqueue` puts on a stream, and launches that on `stream` as one graph.
Status LaunchAsGraph(cudaStream_t stream, const std::function<Status(cudaStream_t)>& enqueue);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_CAPTURE_H_
