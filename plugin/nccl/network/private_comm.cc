#include "plugin/nccl/network/private_comm.h"

#include <algorithm>
#include <future>

#include "plugin/base/environment.h"
#include "plugin/base/poll.h"
#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {

static bool IsReady(const std::future<Status>& result) {
  return result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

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

Status PrivateComm::Split(ncclComm_t parent, int leader) {
  const Inside guard(nccl_);
  const KeepWaitingFor timeout = team_.TimedWait();
  const ncclResult_t result =
      nccl_.ncclCommSplit(parent, leader, team_.rank(), &handle_->comm, nullptr);
  TRUESUM_TRY(Completed(nccl_, result, kCreating, [&](ncclResult_t* state) {
    const Status waiting = KeepWaiting(timeout);
    if (waiting.ok()) *state = StateOf(nccl_, parent);
    return waiting;
  }));
  return handle_->Complete(ncclInProgress, kCreating);
}

// NCCL leaves the other ranks waiting if one of them fails, so they ask each other every second.
Status PrivateComm::Create(const Parent& parent, const std::vector<int>& members,
                           Status* obstacle) {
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
  const int leader = members[0];
  for (size_t i = 0; i < members.size(); ++i) indexes_[members[i]] = static_cast<int>(i);
  handle_ = std::make_shared<PrivateHandle>(nccl_, team_.shared_device(), parent.config);
  handle_->id = Mix(team_.membership().id(), leader);
  handle_->index = indexes_[team_.rank()];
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
    return obstacle->ok() ? Split(parent.handle, leader) : Status{};
  }

  std::future<Status> created = PrivateHandle::InBackground(
      handle_, [id = all[leader].id, size = static_cast<int>(members.size())](
                   PrivateHandle& handle) { return handle.Init(id, size); });
  const KeepWaitingFor timeout = team_.TimedWait();
  do {
    if (mine.done == 0) TRUESUM_TRY(Await(created, timeout, std::chrono::seconds(1)));
    if (mine.done == 0 && IsReady(created)) mine = {PackedStatus::Of(created.get()), {}, 0, 1};
    TRUESUM_TRY(exchange());
  } while (obstacle->ok() &&
           !std::all_of(all.begin(), all.end(), [](const Report& one) { return one.done != 0; }));
  return {};
}

// Takes a handle that all the members hold already, if every rank of the team can.
Status PrivateComm::Reuse(const Config& config, const std::vector<int>& members,
                          SharedTransport& shared) {
  struct Seat {
    uint64_t id;
    int64_t index;
  };
  using Seats = std::array<Seat, 8>;
  Seats mine = {};
  std::vector<std::shared_ptr<PrivateHandle>> held;
  std::unique_lock lock(shared.mutex);
  for (const std::weak_ptr<PrivateHandle>& known : shared.handles) {
    const std::shared_ptr<PrivateHandle> handle = known.lock();
    if (handle == nullptr || handle->interrupted || held.size() == mine.size() ||
        handle->config.net_name != config.net_name ||
        handle->config.traffic_class != config.traffic_class) {
      continue;
    }
    mine[held.size()] = {handle->id, handle->index};
    held.push_back(handle);
  }
  lock.unlock();
  std::vector<Seats> all(team_.size());
  TRUESUM_TRY(bootstrap_.allgather(&mine, all.data(), sizeof mine));

  const auto seat_of = [&](int rank, uint64_t id) {
    return std::find_if(all[rank].begin(), all[rank].end(), [&](auto& s) { return s.id == id; });
  };
  const auto common = std::find_if(all[members[0]].begin(), all[members[0]].end(), [&](auto& seat) {
    return seat.id != 0 && std::all_of(members.begin(), members.end(), [&](int rank) {
             return seat_of(rank, seat.id) != all[rank].end();
           });
  });
  bool found = false;
  TRUESUM_TRY(Vote(common != all[members[0]].end(), team_.size(), bootstrap_.allgather, &found));
  if (!found) return {};
  for (const int rank : members)
    indexes_[rank] = static_cast<int>(seat_of(rank, common->id)->index);
  handle_ = held[seat_of(team_.rank(), common->id) - all[team_.rank()].begin()];
  return {};
}

// On a handle that is in use, the greetings follow other teams' sums, which may wait for anything.
// So they are only enqueued.
Status PrivateComm::Greet(const std::set<int>& peers, const Workspace& workspace) {
  char* greetings = workspace.state()->greetings;
  std::vector<Packet> packets;
  for (const int peer : peers) {
    if (!handle_->connected.insert(indexes_[peer]).second) continue;
    packets.push_back({greetings + kMaxAddends, 1, peer, true});
    packets.push_back({greetings + peer, 1, peer, false});
  }
  if (packets.empty()) return {};
  handle_->memory.push_back(workspace.own());
  std::future<Status> connected =
      PrivateHandle::InBackground(handle_, [packets, indexes = indexes_](PrivateHandle& handle) {
        return handle.Launch(
            [&] { return handle.Transfer(packets, indexes, handle.device->own_stream()); });
      });
  const KeepWaitingFor timeout = team_.TimedWait();
  TRUESUM_TRY(Await(connected, timeout, kNoLimit));
  // The peers may be waiting in NCCL, so no agreement could follow a failure here.
  TRUESUM_TRY(connected.get());
  if (reused_) return {};
  TRUESUM_TRY(team_.device().AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(KeepWaiting(timeout));
    return status();
  }));
  handle_->memory.clear();
  return {};
}

Status PrivateComm::Open(const Parent& parent, const std::vector<int>& members,
                         const std::set<int>& peers, const Workspace& workspace, uint32_t* stop,
                         Status* obstacle) {
  const auto join = [&] {
    const std::lock_guard lock(handle_->users_mutex);
    if (handle_->interrupted) static_cast<void>(team_.failure().Set(Stopped()));
    handle_->users.insert(&team_.failure());
  };
  const auto listen = [&] {
    team_.failure().Listen(this, [this, stop](const Status& cause) {
      __atomic_store_n(stop, 1, __ATOMIC_SEQ_CST);
      handle_->StartInterruption(cause, team_.revoked());
    });
  };
  SharedTransport* shared = workspace.shared().get();
  indexes_.resize(team_.size());
  if (shared != nullptr) TRUESUM_TRY(Reuse(parent.config, members, *shared));
  reused_ = handle_ != nullptr;
  if (!reused_) TRUESUM_TRY(Create(parent, members, obstacle));
  if (!obstacle->ok()) return {};
  join();
  // Greetings that are left unanswered would hold up the other teams.
  if (const Status greeted = Greet(peers, workspace); !greeted.ok()) {
    if (reused_) listen();
    return reused_ ? team_.failure().Set(greeted) : greeted;
  }
  open_ = true;
  listen();
  if (shared == nullptr || reused_) return {};
  const std::lock_guard lock(shared->mutex);
  auto& handles = shared->handles;
  handles.erase(std::remove_if(handles.begin(), handles.end(), [](auto& h) { return h.expired(); }),
                handles.end());
  handles.push_back(handle_);
  return {};
}

PrivateComm::~PrivateComm() {
  team_.failure().Unlisten(this);
  if (handle_ == nullptr) return;
  std::unique_lock lock(handle_->users_mutex);
  handle_->users.erase(&team_.failure());
  if (!handle_->users.empty()) return;
  const bool interrupted = handle_->interrupted.exchange(true);
  std::thread aborter = std::move(handle_->aborter);
  lock.unlock();
  if (aborter.joinable()) aborter.join();
  // Unlike an abort, this lets out what finished kernels have left for the network.
  if (!interrupted && open_ && team_.failure().Get().ok() && status().ok())
    handle_->End(nccl_.ncclCommDestroy);
}

// NCCL suspends no communicator that has relatives, so no other team is using the handle. One that
// was reused may have ranks that are not suspending. Nor would a rank that has failed come.
void PrivateComm::Suspend() {
  const Inside guard(nccl_);
  if (suspended_ || reused_ || !team_.failure().Get().ok() || bootstrap_.departure()) return;
  const ncclResult_t result = nccl_.ncclCommSuspend(handle_->comm, NCCL_SUSPEND_MEM);
  suspended_ = handle_->Complete(result, "ncclCommSuspend").ok();
}

Status PrivateComm::Resume() {
  const Inside guard(nccl_);
  if (!std::exchange(suspended_, false)) return {};
  return handle_->Complete(nccl_.ncclCommResume(handle_->comm), "ncclCommResume");
}

Status PrivateComm::Launch(const std::function<Status()>& launch) {
  TRUESUM_TRY(team_.failure().Get());
  // After a network error nothing empties NCCL's queue, and a call that finds it full never ends.
  TRUESUM_TRY(status());
  return handle_->Launch(launch);
}

Status PrivateComm::Transfer(const std::vector<Packet>& packets, void* stream) {
  return Launch([&] { return handle_->Transfer(packets, indexes_, stream); });
}

Status PrivateComm::status() {
  ncclResult_t state = ncclSuccess;
  if (!handle_->State(&state).ok() || state == ncclInProgress) return {};
  return FromResult(nccl_, state, "sending through NCCL");
}

HeldMemory PrivateComm::held_memory() {
  const Inside guard(nccl_);
  const std::lock_guard lock(handle_->mutex);
  HeldMemory held;
  // NCCL refuses the question during a group, and keeps that as the communicator's error.
  if (handle_->comm == nullptr || StateOf(nccl_, handle_->comm) != ncclSuccess) return held;
  nccl_.ncclCommMemStats(handle_->comm, ncclStatGpuMemSuspend, &held.suspendable);
  nccl_.ncclCommMemStats(handle_->comm, ncclStatGpuMemPersist, &held.persistent);
  return held;
}

}  // namespace truesum::nccl
