#include "plugin/nccl/calls/lifecycle.h"

#include "plugin/nccl/calls/group.h"

namespace truesum::nccl {
namespace {

// Gives null for a null handle, which is NCCL's to complain of.
CommunicatorPtr Idle(const Library& nccl, ncclComm_t handle) {
  if (handle == nullptr) return nullptr;
  CommunicatorPtr comm = FindOrAdd(nccl, handle);
  comm->lifecycle.AwaitIdle();
  return comm;
}

// Waits for truesum's kernels.
Status Drain(const CommunicatorPtr& comm) {
  if (comm == nullptr) return {};
  comm->lifecycle.AwaitIdle();
  if (comm->lifecycle.busy() && !comm->lifecycle.stopped()) return comm->set_up.CheckReady();
  comm->queue.Settle();
  comm->team.AwaitCalls();
  if (comm->lifecycle.state() != State::kFreed) return {};
  return {TRUESUM_ABORTED, "the communicator was aborted during this call"};
}

// Runs `work` on the team's executor, if it has one.
Status OnExecutor(Communicator& comm, const std::function<Status(Executor&)>& work) {
  return comm.lifecycle.Exclusively([&]() -> Status {
    if (!comm.team.has_executor()) return {};
    const Device::Scope scope(comm.team.device(), true);
    return work(comm.team.executor());
  });
}

// Follows NCCL's own destroy or abort. `comm` is null if truesum never saw the handle.
ncclResult_t Release(const Library& nccl, const CommunicatorPtr& comm, ncclResult_t result) {
  // In a group, NCCL ends its kernels only at the group's end, and they may be using the scratch.
  if (comm != nullptr) AfterGroup(nccl, [comm] { comm->Release(); });
  return Noted(result);
}

}  // namespace

ncclResult_t Revoke(const Library& nccl, decltype(&ncclCommRevoke) real, ncclComm_t handle,
                    int flags) {
  if (handle == nullptr || flags != NCCL_REVOKE_DEFAULT) return Noted(real(handle, flags));
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may abort it.
  const CommunicatorPtr comm = FindOrAdd(nccl, handle);
  comm->Stop(State::kStopped);
  const ncclResult_t result = Noted(real(handle, flags));
  if (result == ncclSuccess && GroupOf(nccl).depth == 0) comm->team.AwaitCalls();
  return result;
}

ncclResult_t Suspend(const Library& nccl, decltype(&ncclCommSuspend) real, ncclComm_t handle,
                     int flags) {
  const CommunicatorPtr comm = Idle(nccl, handle);
  if (const Status drained = Drain(comm); !drained.ok()) return Report(drained);
  const ncclResult_t result = Noted(real(handle, flags));
  if (Failed(result) || (flags & NCCL_SUSPEND_MEM) == 0) return result;
  comm->lifecycle.Move(State::kRunning, State::kSuspended);
  static_cast<void>(OnExecutor(*comm, [](Executor& route) { return route.Suspend(), Status{}; }));
  return result;
}

ncclResult_t Resume(const Library& nccl, decltype(&ncclCommResume) real, ncclComm_t handle) {
  const CommunicatorPtr comm = Idle(nccl, handle);
  const ncclResult_t result = Noted(real(handle));
  if (Failed(result) || comm->lifecycle.state() != State::kSuspended) return result;
  comm->lifecycle.Move(State::kSuspended, State::kRunning);
  const auto restore = [comm](const Status& status) {
    Failure& failure = comm->team.failure();
    if (failure.Set(status).ok())
      static_cast<void>(failure.Set(OnExecutor(*comm, &Executor::Resume)));
  };
  Schedule(nccl, {{comm, restore, /*done_on_success=*/true}}, result);
  const Status failure = comm->lifecycle.busy() ? Status{} : comm->OwnFailure();
  return failure.ok() ? result : Report(failure, comm->team.rank());
}

ncclResult_t MemStats(const Library& nccl, decltype(&ncclCommMemStats) real, ncclComm_t handle,
                      ncclCommMemStat_t stat, uint64_t* value) {
  const ncclResult_t result = Noted(real(handle, stat, value));
  if (result != ncclSuccess) return result;
  const CommunicatorPtr comm = FindOrAdd(nccl, handle);
  HeldMemory held = comm->team.held_memory();
  held.persistent += comm->audit.held_bytes();
  if (stat == ncclStatGpuMemSuspend || stat == ncclStatGpuMemTotal) *value += held.suspendable;
  if (stat == ncclStatGpuMemPersist || stat == ncclStatGpuMemTotal) *value += held.persistent;
  return result;
}

ncclResult_t Finalize(const Library& nccl, decltype(&ncclCommFinalize) real, ncclComm_t handle) {
  const CommunicatorPtr comm = Idle(nccl, handle);
  if (comm == nullptr) return real(handle);
  const Status drained = comm->config.blocking ? Drain(comm) : Status{};
  if (!drained.ok()) return Report(drained);
  const ncclResult_t result = Noted(real(handle));
  if (!Failed(result)) comm->lifecycle.Move(State::kRunning, State::kFinalizing);
  return result == ncclSuccess && !comm->team.CallsDone() ? ncclInProgress : result;
}

ncclResult_t Destroy(const Library& nccl, decltype(&ncclCommDestroy) real, ncclComm_t handle) {
  const CommunicatorPtr comm = Find(handle);
  if (const Status drained = Drain(comm); !drained.ok()) return Report(drained);
  // This comes first, since another thread may get the address for a new communicator once NCCL
  // has freed it.
  if (comm != nullptr) Forget(comm);
  return Release(nccl, comm, real(handle));
}

ncclResult_t Abort(const Library& nccl, decltype(&ncclCommAbort) real, ncclComm_t handle) {
  const CommunicatorPtr comm = Find(handle);
  if (comm == nullptr) return Noted(real(handle));
  for (const CommunicatorPtr& relative : AbortedWith(*comm))
    relative->Stop(relative == comm ? State::kFreed : State::kStopped);
  // It stays known until NCCL has freed it, so that a call from another thread finds it stopped.
  const ncclResult_t result = real(handle);
  Forget(comm);
  return Release(nccl, comm, result);
}

ncclResult_t GetAsyncError(const Library& /*nccl*/, decltype(&ncclCommGetAsyncError) real,
                           ncclComm_t handle, ncclResult_t* error) {
  const CommunicatorPtr comm = Find(handle);
  if (comm != nullptr && error != nullptr && comm->lifecycle.busy()) {
    *error = ncclInProgress;  // Asking NCCL now would race with the thread that is using it.
    return ncclSuccess;
  }
  const ncclResult_t result = real(handle, error);
  if (comm == nullptr || result != ncclSuccess) return result;
  // A blocking communicator can be in progress too, in a group with one that is not blocking.
  if (*error == ncclSuccess && (!comm->config.blocking || comm->queue.ends_later()))
    comm->queue.Settle();
  const Status failure = comm->OwnFailure();
  if (!failure.ok()) {
    *error = Report(failure, comm->team.rank());
  } else if (*error == ncclSuccess && comm->lifecycle.state() >= State::kFinalizing &&
             !comm->team.CallsDone()) {
    *error = ncclInProgress;
  } else {
    Noted(*error);
  }
  return result;
}

const char* GetLastError(const Library& /*nccl*/, decltype(&ncclGetLastError) real,
                         ncclComm_t handle) {
  const CommunicatorPtr comm = Find(handle);
  if (comm != nullptr && !comm->lifecycle.busy()) Report(comm->OwnFailure(), comm->team.rank());
  const char* own = OwnLastError();
  return own != nullptr ? own : real(handle);
}

// NCCL forgives a registration that fails in a group, so that error does not drop the group.
ncclResult_t WindowRegister(const Library& nccl, decltype(&ncclCommWindowRegister) real,
                            ncclComm_t handle, void* data, size_t bytes, ncclWindow_t* out,
                            int flags) {
  const CommunicatorPtr comm = Idle(nccl, handle);
  const ncclResult_t result = Noted(real(handle, data, bytes, out, flags));
  if (Failed(result) || (flags & NCCL_WIN_COLL_SYMMETRIC) == 0) return result;
  if (GroupOf(nccl).depth > 0) GroupOf(nccl).batch.NoteForwarded(comm, nullptr, Work::kNothing);
  AfterGroup(nccl, [=] {
    comm->windows.Expect(data, bytes, out);
    if (!comm->lifecycle.busy()) comm->queue.Settle();
  });
  return result;
}

ncclResult_t WindowDeregister(const Library& /*nccl*/, decltype(&ncclCommWindowDeregister) real,
                              ncclComm_t handle, ncclWindow_t window) {
  if (const CommunicatorPtr comm = Find(handle)) comm->windows.Forget(window);
  return Noted(real(handle, window));
}

}  // namespace truesum::nccl
