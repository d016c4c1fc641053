// How one team's calls relate to the program's CUDA streams. Two of a team's kernels that ran at
// once would share scratch and counters, so its calls must run in issue order.

#ifndef TRUESUM_PLUGIN_DEVICE_STREAMS_H_
#define TRUESUM_PLUGIN_DEVICE_STREAMS_H_

#include <map>
#include <memory>
#include <optional>

#include "plugin/device/device.h"
#include "plugin/device/stream_order.h"

namespace truesum {

// See the methods of Device with the same names. The GPU must be current.
class Streams {
 public:
  Streams(int ordinal, const Settings& settings);
  ~Streams();
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;

  Status Open();
  Status Begin(const StreamSet& streams);
  Status End(const StreamSet& streams);
  Status Fork(cudaStream_t stream, const Enqueue& side);
  Status Join(cudaStream_t stream);
  bool NoteTransfer(cudaStream_t stream);

  cudaStream_t own() const { return own_; }
  const StreamOrder& order() const { return order_; }
  bool has_unseen_replays() const { return order_.captured() && !graph_mixing_; }

 private:
  struct OfGpu;

  Status HandOver(void* from, void* to);
  Status SideStreamFor(cudaStream_t stream, cudaStream_t* side);
  Status FollowOtherTeams(cudaStream_t stream) const;

  const std::shared_ptr<OfGpu> gpu_;
  const bool graph_mixing_;
  const bool ordered_launches_;
  StreamOrder order_;
  cudaStream_t own_ = nullptr;
  cudaEvent_t handover_ = nullptr;
  std::map<int, cudaStream_t> urgent_;  // Side streams by priority, other than that of own_.
  cudaStream_t fork_ = nullptr;         // The side stream of the open fork.
  std::optional<Nodes> branch_;         // The end of a fork in a graph.
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_STREAMS_H_
