#include "plugin/nccl/network/private_comm.h"

#include <algorithm>
#include <future>

#include "plugin/base/environment.h"
#include "plugin/base/poll.h"
#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {

constexpr char kCreating[] = "making a communicator for the sums";
constexpr std::chrono::milliseconds kGroupTime(100);

static bool IsReady(const std::future<Status>& result) {
  return result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// Nothing can safely interrupt NCCL while it creates or connects a blocking communicator, and one
// that does not block starts a thread for every group. So set-up has a thread, which PrivateComm
// may leave behind. Both hold this, and the last to let go of it ends the communicator.
struct PrivateComm::Handle {
  Handle(const Library& library, std::shared_ptr<Device> own_device, std::vector<int> ranks)
      : nccl(library), device(std::move(own_device)), members(std::move(ranks)) {}
  ~Handle() { End(nccl.ncclCommAbort); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  int IndexOf(int rank) const {
    return static_cast<int>(std::lower_bound(members.begin(), members.end(), rank) -
                            members.begin());
  }

  Status State(ncclResult_t* state) {
    const Inside guard(nccl);
    const std::lock_guard lock(mutex);
    if (comm == nullptr) return Stopped();
    *state = StateOf(nccl, comm);
    return {};
  }

  Status Complete(ncclResult_t result, const char* what) {
    return Completed(nccl, result, what, [this](ncclResult_t* state) { return State(state); });
  }

  Status Transfer(const std::vector<Packet>& packets, void* stream) {
    const std::lock_guard in_group(launching);
    auto* queue = static_cast<cudaStream_t>(stream);
    {
      const std::lock_guard lock(mutex);
      if (comm == nullptr || interrupted) return Stopped();
      TRUESUM_TRY(FromResult(nccl, nccl.ncclGroupStart(), "ncclGroupStart"));
      // A failure among these fails the group's end too.
      for (const auto& [data, bytes, peer, outgoing] : packets) {
        if (outgoing) {
          nccl.ncclSend(data, bytes, ncclUint8, IndexOf(peer), comm, queue);
        } else {
          nccl.ncclRecv(data, bytes, ncclUint8, IndexOf(peer), comm, queue);
        }
      }
    }
    return Complete(nccl.ncclGroupEnd(), "sending through NCCL");
  }

  // A config makes NCCL work on another thread, whose calls to CUDA can spoil a capture. So there
  // is none unless the parent's matters.
  Status Init(const Config& parent, const ncclUniqueId& id, int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    if (parent.max_ctas != kUnset) config.maxCTAs = static_cast<int>(parent.max_ctas);
    if (!parent.graph_mixing) config.graphUsageMode = 1;
    if (!parent.net_name.empty()) config.netName = parent.net_name.c_str();
    config.trafficClass = parent.traffic_class;
    const bool defaults = parent.max_ctas == kUnset && parent.graph_mixing &&
                          parent.net_name.empty() && parent.traffic_class == NCCL_CONFIG_UNDEF_INT;
    const int size = static_cast<int>(members.size());
    const ncclResult_t result =
        defaults ? nccl.ncclCommInitRank(&comm, size, id, IndexOf(rank))
                 : nccl.ncclCommInitRankConfig(&comm, size, id, IndexOf(rank), &config);
    return Complete(result, kCreating);
  }

  // Unlike an abort, this frees nothing, and so waits for no other kernel or graph. No other thread
  // may end the handle meanwhile.
  bool Revoke() {
    const Inside guard(nccl);
    const Device::Scope scope(*device, true);
    return nccl.ncclCommRevoke != nullptr &&
           Complete(nccl.ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), "ncclCommRevoke").ok();
  }

  void End(decltype(&ncclCommAbort) end) {
    std::unique_lock lock(mutex);
    ncclComm_t ending = std::exchange(comm, nullptr);
    lock.unlock();
    if (ending == nullptr) return;
    const Inside guard(nccl);
    const Device::Scope scope(*device, true);
    end(ending);
  }

  // Runs `work` on a thread that holds the handle for as long as it takes.
  static std::future<Status> InBackground(const std::shared_ptr<Handle>& handle,
                                          std::function<Status(Handle&)> work) {
    const auto result = std::make_shared<std::promise<Status>>();
    std::future<Status> future = result->get_future();
    const Status started = StartThread("truesum comm", [handle, result, work = std::move(work)] {
      const Inside guard(handle->nccl);
      const Device::Scope scope(*handle->device, true);
      result->set_value(Catching([&] { return work(*handle); }));
    });
    if (!started.ok()) result->set_value(started);
    return future;
  }

  const Library& nccl;
  const std::shared_ptr<Device> device;
  const std::vector<int> members;
  Memory memory;
  std::timed_mutex launching;  // Held during a group.
  std::mutex mutex;            // Guards `comm`, and is never held during a wait.
  ncclComm_t comm = nullptr;
  std::atomic<bool> interrupted{false};
};

Status PrivateComm::KeepWaiting(const KeepWaitingFor& timeout) const {
  TRUESUM_TRY(bootstrap_.CheckNobodyLeft());
  return timeout("NCCL to connect the ranks");
}

// Waits until the result is ready or `limit` has passed, unless there is a reason to give up.
Status PrivateComm::Await(const std::future<Status>& result, const KeepWaitingFor& timeout,
                          std::chrono::nanoseconds limit) const {
  Status stop;
  PollUntil([&] { return !(stop = KeepWaiting(timeout)).ok() || IsReady(result); }, limit);
  return stop;
}

Status PrivateComm::Split(ncclComm_t parent) {
  const Inside guard(nccl_);
  const KeepWaitingFor timeout = team_.TimedWait();
  const ncclResult_t result =
      nccl_.ncclCommSplit(parent, handle_->members[0], team_.rank(), &handle_->comm, nullptr);
  TRUESUM_TRY(Completed(nccl_, result, kCreating, [&](ncclResult_t* state) {
    const Status waiting = KeepWaiting(timeout);
    if (waiting.ok()) *state = StateOf(nccl_, parent);
    return waiting;
  }));
  return handle_->Complete(ncclInProgress, kCreating);
}

// NCCL leaves the other ranks waiting if one of them fails, so they ask each other every second.
Status PrivateComm::Create(const Parent& parent, Status* obstacle) {
  struct Report {
    PackedStatus status;
    ncclUniqueId id;
    uint16_t fixed_id;  // These two are switches, in which a peer can put no invalid value.
    uint16_t done;
  } mine = {};
  static_assert(sizeof mine <= kMostGatherBytesPerRank);
  std::vector<Report> all(team_.size());
  const auto exchange = [&]() -> Status {
    TRUESUM_TRY(bootstrap_.allgather(&mine, all.data(), sizeof mine));
    *obstacle = FirstFailure(all);
    return {};
  };
  const int leader = handle_->members[0];
  mine.fixed_id = GlobalSettings().nccl.fixed_id ? 1 : 0;
  if (team_.rank() == leader && mine.fixed_id == 0)
    mine.status =
        PackedStatus::Of(FromResult(nccl_, nccl_.ncclGetUniqueId(&mine.id), "ncclGetUniqueId"));
  TRUESUM_TRY(exchange());
  if (!obstacle->ok()) return {};

  // Under NCCL_COMM_ID all ids are the same, so new communicators would meet each other's ranks.
  if (std::any_of(all.begin(), all.end(), [](const Report& one) { return one.fixed_id != 0; })) {
    if (parent.config.split_shares) {
      mine.status = PackedStatus::Of(
          Unsupported("NCCL_COMM_ID and splitShare leave it no communicator of its own"));
    }
    TRUESUM_TRY(exchange());
    return obstacle->ok() ? Split(parent.handle) : Status{};
  }

  std::future<Status> created = Handle::InBackground(
      handle_, [parent, id = all[leader].id, rank = team_.rank()](Handle& handle) {
        return handle.Init(parent.config, id, rank);
      });
  const KeepWaitingFor timeout = team_.TimedWait();
  do {
    if (mine.done == 0) TRUESUM_TRY(Await(created, timeout, std::chrono::seconds(1)));
    if (mine.done == 0 && IsReady(created)) mine = {PackedStatus::Of(created.get()), {}, 0, 1};
    TRUESUM_TRY(exchange());
  } while (obstacle->ok() &&
           !std::all_of(all.begin(), all.end(), [](const Report& one) { return one.done != 0; }));
  return {};
}

Status PrivateComm::Open(const Parent& parent, std::vector<int> members,
                         const std::vector<Packet>& packets, const Memory& memory, uint32_t* stop,
                         Status* obstacle) {
  handle_ = std::make_shared<Handle>(nccl_, team_.shared_device(), std::move(members));
  handle_->memory = memory;
  TRUESUM_TRY(Create(parent, obstacle));
  if (!obstacle->ok()) return {};

  std::future<Status> connected = Handle::InBackground(handle_, [packets](Handle& handle) {
    return handle.Transfer(packets, handle.device->own_stream());
  });
  const KeepWaitingFor timeout = team_.TimedWait();
  TRUESUM_TRY(Await(connected, timeout, kNoLimit));
  // The peers may be waiting in NCCL, so no agreement could follow a failure here.
  TRUESUM_TRY(connected.get());
  TRUESUM_TRY(team_.device().AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(KeepWaiting(timeout));
    return status();
  }));
  handle_->memory.reset();
  open_ = true;
  team_.failure().Listen(this, [this, stop](const Status& /*cause*/) {
    __atomic_store_n(stop, 1, __ATOMIC_SEQ_CST);
    StartInterruption();
  });
  return {};
}

// Aborting waits for the GPU, and for any graph that holds the communicator.
void PrivateComm::StartInterruption() {
  const auto interrupt = [this] {
    handle_->interrupted = true;
    // A group that is under way gets a moment to end. One that NCCL has blocked needs the abort.
    if (handle_->launching.try_lock_until(std::chrono::system_clock::now() + kGroupTime))
      handle_->launching.unlock();
    if (!team_.revoked() || !handle_->Revoke()) handle_->End(nccl_.ncclCommAbort);
  };
  static_cast<void>(StartThread("truesum abort", interrupt, &aborter_));
}

PrivateComm::~PrivateComm() {
  team_.failure().Unlisten(this);
  if (aborter_.joinable()) aborter_.join();
  // Unlike an abort, this lets out what finished kernels have left for the network.
  if (open_ && team_.failure().Get().ok() && status().ok()) handle_->End(nccl_.ncclCommDestroy);
}

Status PrivateComm::Transfer(const std::vector<Packet>& packets, void* stream) {
  TRUESUM_TRY(team_.failure().Get());
  // After a network error nothing empties NCCL's queue, and a call that finds it full never ends.
  TRUESUM_TRY(status());
  return handle_->Transfer(packets, stream);
}

Status PrivateComm::status() {
  ncclResult_t state = ncclSuccess;
  if (!handle_->State(&state).ok() || state == ncclInProgress) return {};
  return FromResult(nccl_, state, "sending through NCCL");
}

size_t PrivateComm::gpu_bytes() {
  const Inside guard(nccl_);
  const std::lock_guard lock(handle_->mutex);
  uint64_t bytes = 0;
  // NCCL refuses the question during a group, and keeps that as the communicator's error.
  if (handle_->comm != nullptr && StateOf(nccl_, handle_->comm) == ncclSuccess)
    nccl_.ncclCommMemStats(handle_->comm, ncclStatGpuMemTotal, &bytes);
  return bytes;
}

}  // namespace truesum::nccl
