#include "plugin/nccl/second_lane.h"

#include <filesystem>
#include <utility>

namespace truesum::nccl {
namespace {

// NCCL does not tell which network it chose. A wrong guess costs only speed or memory.
bool UsesSockets(const Settings& settings) {
  if (!settings.nccl_net.empty()) return settings.nccl_net == "socket";
  std::error_code absent;
  return settings.rdma_disabled || std::filesystem::is_empty("/sys/class/infiniband", absent) ||
         absent;
}

}  // namespace

Status ObjectionToSecondLane(const Team& team, size_t longest_message_bytes) {
  const Settings& settings = team.settings();
  const auto object = [](const char* reason) { return Status{TRUESUM_UNSUPPORTED, reason}; };
  if (settings.network_lanes == 1) return object("TRUESUM_NETWORK_LANES is 1");
  if (settings.shared.mode == Mode::kAudit || settings.shared.mode == Mode::kOff) {
    return object("NCCL computes the sums");
  }
  if (longest_message_bytes < kMinHalvedBytes) return object("all messages are short");
  if (settings.network_lanes == 2) return {};
  // There each rank has a thread already, and NCCL's buffers inside a node are large.
  if (static_cast<int>(team.roster().nodes().size()) < team.size()) {
    return object("a node has several ranks");
  }
  return UsesSockets(settings) ? Status{} : object("the network is not sockets");
}

SecondLane::~SecondLane() {
  if (comm_ != nullptr) nccl_.ncclCommAbort(comm_);
  if (abort_.valid()) abort_.wait();
}

void SecondLane::Adopt(ncclComm_t comm) {
  const std::lock_guard lock(mutex_);
  comm_ = comm;
}

ncclComm_t SecondLane::comm() {
  const std::lock_guard lock(mutex_);
  return comm_;
}

ncclResult_t SecondLane::State() {
  const std::lock_guard lock(mutex_);
  ncclResult_t state = ncclSuccess;
  if (comm_ == nullptr) return state;
  const ncclResult_t asked = nccl_.ncclCommGetAsyncError(comm_, &state);
  return asked == ncclSuccess ? state : asked;
}

ncclResult_t SecondLane::Finalize() {
  ncclComm_t lane = comm();
  return lane == nullptr ? ncclSuccess : nccl_.ncclCommFinalize(lane);
}

void SecondLane::Destroy() {
  if (State() != ncclSuccess) return;  // NCCL would refuse; the destructor aborts it.
  std::unique_lock lock(mutex_);
  ncclComm_t lane = std::exchange(comm_, nullptr);
  lock.unlock();
  if (lane != nullptr) nccl_.ncclCommDestroy(lane);
}

void SecondLane::BeginAbort() {
  const std::lock_guard lock(mutex_);
  if (comm_ == nullptr) return;
  abort_ = std::async(std::launch::async, nccl_.ncclCommAbort, comm_);
  comm_ = nullptr;
}

}  // namespace truesum::nccl
