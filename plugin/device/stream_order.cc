#include "plugin/device/stream_order.h"

#include <algorithm>

#include "plugin/device/cuda_driver.h"

namespace truesum {

StreamOrder::~StreamOrder() {
  if (event_ != nullptr) cudaEventDestroy(event_);
}

Status StreamOrder::Open() {
  TRUESUM_CUDA(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  return {};
}

Status StreamOrder::FindGraph(const CaptureState& capture, Graph** graph) {
  constexpr size_t kConcurrentCaptures = 64;
  auto found = std::find_if(graphs_.begin(), graphs_.end(),
                            [&](const Graph& known) { return known.id == capture.id; });
  if (found == graphs_.end()) {
    Graph fresh = {capture.id, {}, nullptr};
    if (graph_mixing_) {
      TRUESUM_CUDA(cudaGraphAddEventWaitNode(&fresh.last_nodes.emplace_back(), capture.graph,
                                             nullptr, 0, event_));
    }
    captured_ = true;
    if (graphs_.size() == kConcurrentCaptures) graphs_.pop_back();
    graphs_.push_front(std::move(fresh));
    found = graphs_.begin();
  }
  *graph = &*found;
  return {};
}

Status StreamOrder::Follow(cudaStream_t stream) {
  CaptureState capture;
  TRUESUM_TRY(ReadCapture(stream, &capture));
  capturing_ = capture.graph != nullptr;
  if (!capturing_) {
    // Unlike handles, ids are never reused. A replay may have recorded the event on any stream.
    TRUESUM_CUDA(cudaStreamGetId(stream, &stream_));
    if (stream_ != marked_stream_ || (captured_ && graph_mixing_)) {
      TRUESUM_CUDA(cudaStreamWaitEvent(stream, event_, 0));
    }
    return {};
  }
  Graph* graph = nullptr;
  TRUESUM_TRY(FindGraph(capture, &graph));
  if (graph->last_nodes.empty() || graph->last_nodes == capture.last_nodes) return {};
  return FollowNodes(stream, graph->last_nodes, cudaStreamAddCaptureDependencies);
}

Status StreamOrder::Mark(cudaStream_t stream) {
  if (!capturing_) {
    TRUESUM_CUDA(cudaEventRecord(event_, stream));
    marked_stream_ = stream_;
    return {};
  }
  CaptureState capture;
  TRUESUM_TRY(ReadCapture(stream, &capture));
  if (capture.graph == nullptr) return {};
  Graph* graph = nullptr;
  TRUESUM_TRY(FindGraph(capture, &graph));
  const Nodes before = std::exchange(graph->last_nodes, capture.last_nodes);
  if (!graph_mixing_) return {};
  // One record node, moved behind each new call, keeps the calls themselves a plain chain.
  if (graph->record != nullptr)
    return MoveNode(capture.graph, graph->record, before, capture.last_nodes);
  TRUESUM_CUDA(cudaGraphAddEventRecordNode(&graph->record, capture.graph, capture.last_nodes.data(),
                                           capture.last_nodes.size(), event_));
  return {};
}

bool StreamOrder::Done() const { return cudaEventQuery(event_) != cudaErrorNotReady; }

}  // namespace truesum
