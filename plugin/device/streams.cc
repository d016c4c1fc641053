#include "plugin/device/streams.h"

#include <map>
#include <mutex>
#include <utility>

#include "plugin/device/cuda_driver.h"

namespace truesum {

// What the teams on one GPU share. It ends with the last of them, since the program may then reset
// the GPU, which destroys its events and shrinks its stacks.
struct Streams::OfGpu {
  static std::shared_ptr<OfGpu> Find(int ordinal) {
    static std::mutex all_mutex;
    static auto* all = new std::map<int, std::weak_ptr<OfGpu>>;
    const std::lock_guard lock(all_mutex);
    std::shared_ptr<OfGpu> found = (*all)[ordinal].lock();
    if (found == nullptr) (*all)[ordinal] = found = std::make_shared<OfGpu>();
    return found;
  }

  std::atomic<bool> had_transfer{false};
  std::mutex mutex;
  std::map<bool, StreamOrder> launch_orders;  // With and without graph mixing.
};

Streams::Streams(int ordinal, const Settings& settings)
    : gpu_(OfGpu::Find(ordinal)),
      graph_mixing_(settings.graph_mixing),
      ordered_launches_(settings.ordered_launches),
      order_(settings.graph_mixing) {}

Streams::~Streams() {
  for (const auto& side : urgent_) cudaStreamDestroy(side.second);
  if (own_ != nullptr) cudaStreamDestroy(own_);
  if (handover_ != nullptr) cudaEventDestroy(handover_);
}

Status Streams::Open() {
  TRUESUM_CUDA(cudaStreamCreateWithFlags(&own_, cudaStreamNonBlocking));
  TRUESUM_CUDA(cudaEventCreateWithFlags(&handover_, cudaEventDisableTiming));
  return order_.Open();
}

Status Streams::HandOver(void* from, void* to) {
  TRUESUM_CUDA(cudaEventRecord(handover_, static_cast<cudaStream_t>(from)));
  TRUESUM_CUDA(cudaStreamWaitEvent(static_cast<cudaStream_t>(to), handover_, 0));
  return {};
}

// The mark comes before the call, so calls of different teams start in order but may overlap.
Status Streams::FollowOtherTeams(cudaStream_t stream) const {
  const std::lock_guard lock(gpu_->mutex);
  const auto [entry, fresh] = gpu_->launch_orders.try_emplace(graph_mixing_, graph_mixing_);
  if (fresh) TRUESUM_TRY(entry->second.Open());
  TRUESUM_TRY(entry->second.Follow(stream));
  return entry->second.Mark(stream);
}

Status Streams::Begin(const StreamSet& streams) {
  auto* main = static_cast<cudaStream_t>(streams.main);
  for (void* other : streams.others) {
    CaptureState captures[2];
    TRUESUM_TRY(ReadCapture(main, &captures[0]));
    TRUESUM_TRY(ReadCapture(static_cast<cudaStream_t>(other), &captures[1]));
    if (captures[0].id != captures[1].id) {
      return {TRUESUM_UNSUPPORTED,
              "the streams of a group must all be captured by one graph, or none"};
    }
    TRUESUM_TRY(HandOver(other, main));
  }
  TRUESUM_TRY(order_.Follow(main));
  return ordered_launches_ ? FollowOtherTeams(main) : Status{};
}

Status Streams::End(const StreamSet& streams) {
  TRUESUM_TRY(order_.Mark(static_cast<cudaStream_t>(streams.main)));
  for (void* other : streams.others) TRUESUM_TRY(HandOver(streams.main, other));
  return {};
}

// On a busy GPU, work of a lower priority than the program chose would wait for all that is queued.
Status Streams::SideStreamFor(cudaStream_t stream, cudaStream_t* side) {
  int priority = 0;
  TRUESUM_CUDA(cudaStreamGetPriority(stream, &priority));
  if (priority != 0 && urgent_.count(priority) == 0) {
    cudaStream_t created = nullptr;
    TRUESUM_CUDA(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, priority));
    urgent_[priority] = created;
  }
  *side = priority == 0 ? own_ : urgent_[priority];
  return {};
}

Status Streams::Fork(cudaStream_t stream, const Enqueue& side) {
  CaptureState before;
  TRUESUM_TRY(ReadCapture(stream, &before));
  if (before.graph == nullptr) {
    if (fork_ == nullptr) {
      cudaStream_t chosen = nullptr;
      TRUESUM_TRY(SideStreamFor(stream, &chosen));
      TRUESUM_TRY(HandOver(stream, chosen));
      fork_ = chosen;
    }
    return side(fork_);
  }
  // A graph branches by its edges, since a second stream would stay in the capture until that ends.
  CaptureState after;
  if (branch_) TRUESUM_TRY(FollowNodes(stream, *branch_, cudaStreamSetCaptureDependencies));
  TRUESUM_TRY(side(stream));
  TRUESUM_TRY(ReadCapture(stream, &after));
  branch_ = after.last_nodes;
  return FollowNodes(stream, before.last_nodes, cudaStreamSetCaptureDependencies);
}

Status Streams::Join(cudaStream_t stream) {
  if (fork_ != nullptr) return HandOver(std::exchange(fork_, nullptr), stream);
  const Nodes end = std::exchange(branch_, std::nullopt).value_or(Nodes{});
  return end.empty() ? Status{} : FollowNodes(stream, end, cudaStreamAddCaptureDependencies);
}

bool Streams::NoteTransfer(cudaStream_t stream) {
  CaptureState capture;
  return !gpu_->had_transfer && ReadCapture(stream, &capture).ok() && capture.graph == nullptr &&
         !gpu_->had_transfer.exchange(true);
}

}  // namespace truesum
