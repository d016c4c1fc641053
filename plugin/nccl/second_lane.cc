#include "plugin/nccl/second_lane.h"

#include <filesystem>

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
  for (ncclComm_t left : {__atomic_load_n(&unopened_, __ATOMIC_ACQUIRE), comm_}) {
    if (left != nullptr) nccl_.ncclCommAbort(left);
  }
}

// Without a config, the lane inherits the program's: its network, its block cap, its blocking.
ncclResult_t SecondLane::StartSplit(ncclComm_t parent, int rank) {
  return nccl_.ncclCommSplit(parent, 0, rank, &unopened_, nullptr);
}

void SecondLane::Adopt() {
  const std::lock_guard lock(mutex_);
  comm_ = __atomic_exchange_n(&unopened_, nullptr, __ATOMIC_ACQUIRE);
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
  if (asked != ncclSuccess) return asked;
  return revoked_ && state != ncclInProgress ? ncclSuccess : state;
}

ncclResult_t SecondLane::EndWith(Ending ending, const std::function<ncclResult_t()>& end_parent) {
  // NCCL destroys only a healthy communicator; unlike an abort, that delivers what was sent.
  if (ending == Ending::kDestroy && State() != ncclSuccess) ending = Ending::kAbort;
  const bool frees = ending == Ending::kDestroy || ending == Ending::kAbort;
  std::unique_lock lock(mutex_);
  ncclComm_t lane = revoked_ || (finalized_ && !frees) ? nullptr : comm_;
  if (lane != nullptr) {
    finalized_ = true;
    revoked_ = ending == Ending::kRevoke;
    if (frees) comm_ = nullptr;
  }
  lock.unlock();
  if (lane == nullptr) return end_parent();

  nccl_.ncclGroupStart();
  // A failure among these fails the group's end too.
  if (ending == Ending::kFinalize) nccl_.ncclCommFinalize(lane);
  if (ending == Ending::kRevoke) nccl_.ncclCommRevoke(lane, NCCL_REVOKE_DEFAULT);
  if (ending == Ending::kDestroy) nccl_.ncclCommDestroy(lane);
  if (ending == Ending::kAbort) nccl_.ncclCommAbort(lane);
  const ncclResult_t parent = end_parent();
  const ncclResult_t both = nccl_.ncclGroupEnd();
  return both == ncclSuccess ? parent : both;
}

}  // namespace truesum::nccl
