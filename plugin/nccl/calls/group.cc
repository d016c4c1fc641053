#include "plugin/nccl/calls/group.h"

#include <thread>

namespace truesum::nccl {
namespace {

void Run(const Library& nccl, const Continuation& continuation, const Status& status,
         bool blocking) noexcept {
  const Inside guard(nccl);
  IgnoringExceptions([&] { continuation.work(status); });
  if (!blocking) continuation.owner->lifecycle.AddBackgroundThreads(-1);
}

// `result` is that of the call or the group that the continuations follow.
void RunContinuations(const Library& nccl, const std::vector<Continuation>& continuations,
                      ncclResult_t result) {
  std::vector<std::thread> threads(continuations.size());
  for (size_t i = 0; i < continuations.size(); ++i) {
    const Continuation& continuation = continuations[i];
    const bool blocking = continuation.owner->config.blocking ||
                          (continuation.done_on_success && result == ncclSuccess);
    if (!blocking) continuation.owner->lifecycle.AddBackgroundThreads(1);
    Status status = Failed(result) ? WithResult(result, "NCCL has failed") : Status{};
    if (status.ok() && (!blocking || i + 1 < continuations.size())) {
      status = StartThread(
          "truesum set-up",
          [&nccl, continuation, blocking] { Run(nccl, continuation, {}, blocking); },
          blocking ? &threads[i] : nullptr);
      if (status.ok()) continue;
    }
    Run(nccl, continuation, status, blocking);
  }
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
}

// Leaves the group empty however its end goes.
class Reset {
 public:
  explicit Reset(Group& group) : group_(group) {}
  ~Reset() {
    group_.batch.Clear();
    group_.continuations.clear();
    for (const auto& work : std::exchange(group_.afterwards, {})) work();
    group_.error = ncclSuccess;
    group_.refused = false;
  }
  Reset(const Reset&) = delete;
  Reset& operator=(const Reset&) = delete;

 private:
  Group& group_;
};

// In a group, a transfer waits in the batch, unless NCCL is going to reject it.
template <class Enqueue>
ncclResult_t HandleTransfer(const Library& nccl, ncclComm_t handle, const Transfer& transfer,
                            const Enqueue& enqueue) {
  Group& group = GroupOf(nccl);
  if (handle != nullptr && Computes(GlobalSettings().shared.mode)) {
    const CommunicatorPtr& comm = group.recent.Lookup(nccl, handle);
    if (group.depth > 0 && comm->set_up.CheckReady().ok() && !comm->team.failure().is_set() &&
        transfer.peer >= 0 && transfer.peer < comm->team.size() &&
        static_cast<unsigned>(transfer.type) < ncclNumTypes) {
      Tasks& tasks = group.batch.TasksOf(comm);
      tasks.transfers.push_back(transfer);
      tasks.UseStream(transfer.stream, Work::kNothing);
      return ncclSuccess;
    }
    comm->lifecycle.AwaitIdle();
    comm->connected_peers.NoteTransfer(transfer.peer, transfer.outgoing);
  }
  return Forward(nccl, handle, static_cast<cudaStream_t>(transfer.stream), Work::kTransfer,
                 enqueue);
}

ncclResult_t EndGroup(const Library& nccl, bool launches, const Batch::End& real) {
  Group& group = GroupOf(nccl);
  const auto end = [&] { return Noted(real()); };
  const bool outermost = group.depth == 1;
  if (group.depth > 0) --group.depth;
  if (!outermost) return end();

  const Reset reset(group);
  ncclResult_t result = group.error;
  if (group.refused) {
    group.batch.Drop(nccl, real);
  } else if (result != ncclSuccess) {
    end();
  } else {
    result = launches ? group.batch.Launch(nccl, end) : group.batch.Simulate(nccl, end);
  }
  RunContinuations(nccl, group.continuations, result);
  return result;
}

}  // namespace

ncclResult_t Refuse(const Library& nccl, const Status& cause, int rank) {
  const ncclResult_t result = Report(cause, rank);
  Group& group = GroupOf(nccl);
  if (group.depth > 0 && group.error == ncclSuccess) {
    group.error = result;
    group.refused = true;
  }
  return result;
}

ncclResult_t Schedule(const Library& nccl, std::vector<Continuation> continuations,
                      ncclResult_t result) {
  Group& group = GroupOf(nccl);
  if (group.depth == 0 || Failed(result)) {
    RunContinuations(nccl, continuations, result);
    return Noted(result);
  }
  for (Continuation& continuation : continuations) {
    group.batch.NoteForwarded(continuation.owner, nullptr, Work::kNothing);
    group.continuations.push_back(std::move(continuation));
  }
  return result;
}

void AfterGroup(const Library& nccl, std::function<void()> work) {
  Group& group = GroupOf(nccl);
  if (group.depth == 0) return work();
  group.afterwards.push_back(std::move(work));
}

ncclResult_t Submit(const Library& nccl, const CommunicatorPtr& comm, const Call& call) {
  Group& group = GroupOf(nccl);
  Tasks& tasks = group.batch.TasksOf(comm);
  tasks.sums.push_back(call);
  tasks.UseStream(call.stream, Work::kNothing);
  if (group.depth > 0) return ncclSuccess;
  const Reset reset(group);
  return group.batch.Launch(nccl, [] { return ncclSuccess; });
}

Communicator* BeginForwarded(Communicator& comm, cudaStream_t stream, Work work) {
  if (work == Work::kCollective) comm.connected_peers.NoteCollective();
  if (!comm.queue.Begin({stream}).ok()) return nullptr;  // NCCL is left to answer for a bad stream.
  if (work == Work::kTransfer) comm.queue.NoteTransfer();
  return &comm;
}

ncclResult_t ForwardFirst(const Library& nccl, const CommunicatorPtr& comm, cudaStream_t stream,
                          const Batch::End& enqueue) {
  Group& group = GroupOf(nccl);
  const Reset reset(group);
  group.batch.NoteForwarded(comm, stream, Work::kCollective);
  return group.batch.Launch(nccl, [&] { return Noted(enqueue()); });
}

ncclResult_t RefuseIfFailed(const Library& nccl, Communicator& comm) {
  if (comm.set_up.stage() == Stage::kRefusing) return ncclSuccess;  // No sum has ever run.
  const Status failure = comm.OwnFailure();
  return failure.ok() ? ncclSuccess : Refuse(nccl, failure, comm.team.rank());
}

ncclResult_t Send(const Library& nccl, decltype(&ncclSend) real, const void* data, size_t count,
                  ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return HandleTransfer(nccl, comm, {true, const_cast<void*>(data), count, type, peer, stream},
                        [&] { return real(data, count, type, peer, comm, stream); });
}

ncclResult_t Recv(const Library& nccl, decltype(&ncclRecv) real, void* data, size_t count,
                  ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return HandleTransfer(nccl, comm, {false, data, count, type, peer, stream},
                        [&] { return real(data, count, type, peer, comm, stream); });
}

ncclResult_t GroupStart(const Library& nccl, decltype(&ncclGroupStart) real) {
  Group& group = GroupOf(nccl);
  const ncclResult_t result = real();
  if (result == ncclSuccess) ++group.depth;
  return result;
}

ncclResult_t GroupEnd(const Library& nccl, decltype(&ncclGroupEnd) real) {
  return EndGroup(nccl, true, real);
}

ncclResult_t GroupSimulateEnd(const Library& nccl, decltype(&ncclGroupSimulateEnd) real,
                              ncclSimInfo_t* info) {
  return EndGroup(nccl, false, [&] { return real(info); });
}

}  // namespace truesum::nccl
