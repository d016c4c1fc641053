// Groups, and the ways on from a wrapper: to NCCL, or into the group's batch. Outside a group, a
// sum is a batch of its own.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_GROUP_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_GROUP_H_

#include <array>
#include <tuple>

#include "plugin/nccl/calls/batch.h"
#include "plugin/nccl/comm/registry.h"
#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {

// Work that follows a call of NCCL's and waits for other ranks. One thread may drive several ranks,
// so the continuations of a group run at the same time.
struct Continuation {
  // The communicator that the program asks whether the call is done. If it is non-blocking, the
  // continuation runs in the background and keeps it busy.
  CommunicatorPtr owner;
  // If the status that it is given is a failure, the work must not wait for other ranks.
  std::function<void(const Status&)> work;
  // Whether ncclSuccess tells the program that the call is done, even without blocking.
  bool done_on_success = false;
};

// Each thread has one for each copy of NCCL.
struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;  // The first, which drops the whole group.
  bool refused = false;              // That error is truesum's, so NCCL does not know of it.
  RecentCommunicators recent;
  Batch batch;
  std::vector<Continuation> continuations;
  std::vector<std::function<void()>> afterwards;
};

inline Group& GroupOf(const Library& nccl) {
  return PerThread<std::array<Group, kMaxLibraries>>()[nccl.bare->index];
}

// Takes note of a result of NCCL's own, so that ncclGetLastError gives NCCL's text for it.
inline ncclResult_t Noted(ncclResult_t result) {
  if (Failed(result)) ForgetOwnLastError();
  return result;
}

// Reports a call that truesum refuses, which drops its group as an error of NCCL's would.
ncclResult_t Refuse(const Library& nccl, const Status& cause, int rank = -1);

// Runs the continuations now, or at the end of the open group. It returns `result`, NCCL's for the
// call.
ncclResult_t Schedule(const Library& nccl, std::vector<Continuation> continuations,
                      ncclResult_t result);

// Calls `work` now, or once the open group has ended.
void AfterGroup(const Library& nccl, std::function<void()> work);

// Runs a sum now, or at the end of the open group.
ncclResult_t Submit(const Library& nccl, const CommunicatorPtr& comm, const Call& call);

// Orders a launch of NCCL's outside a group. Returns the communicator if that needs its End.
Communicator* BeginForwarded(Communicator& comm, cudaStream_t stream, Work work);

// Hands NCCL a communicator's first collective, outside a group, and completes the set-up.
ncclResult_t ForwardFirst(const Library& nccl, const CommunicatorPtr& comm, cudaStream_t stream,
                          const Batch::End& enqueue);

// A failed sum leaves NaN, which a program that never asks for errors would pass on as a result. So
// after a failure, the calls that go to NCCL fail too.
ncclResult_t RefuseIfFailed(const Library& nccl, Communicator& comm);

// Hands a collective or a transfer to NCCL, through `enqueue`. `comm` may be null.
template <class Enqueue>
ncclResult_t Forward(const Library& nccl, Group& group, const CommunicatorPtr* comm,
                     cudaStream_t stream, Work work, const Enqueue& enqueue) {
  Communicator* ordered = nullptr;
  if (comm != nullptr) {
    (*comm)->lifecycle.AwaitIdle();
    if ((*comm)->team.failure().is_set()) {
      if (const ncclResult_t refused = RefuseIfFailed(nccl, **comm); Failed(refused))
        return refused;
    }
    if (group.depth > 0) {
      group.batch.NoteForwarded(*comm, stream, work);
    } else if (work == Work::kCollective && (*comm)->set_up.stage() == Stage::kJoined) {
      return ForwardFirst(nccl, *comm, stream, enqueue);
    } else if (work != Work::kNothing) {
      ordered = BeginForwarded(**comm, stream, work);
    }
  }
  const ncclResult_t result = Noted(enqueue());
  if (ordered != nullptr) ordered->queue.End(result == ncclInProgress);
  if (group.depth > 0 && Failed(result) && group.error == ncclSuccess) group.error = result;
  return result;
}

template <class Enqueue>
ncclResult_t Forward(const Library& nccl, ncclComm_t handle, cudaStream_t stream, Work work,
                     const Enqueue& enqueue) {
  Group& group = GroupOf(nccl);
  return Forward(nccl, group, handle == nullptr ? nullptr : &group.recent.Lookup(nccl, handle),
                 stream, work, enqueue);
}

// The rest are handlers; see wrappers.cc.

template <class... Parameters>
ncclResult_t Pass(const Library& nccl, ncclResult_t (*real)(Parameters...), Parameters... values) {
  const std::tuple<Parameters...> named(values...);
  return Forward(nccl, std::get<ncclComm_t>(named), std::get<cudaStream_t>(named),
                 std::get<size_t>(named) == 0 ? Work::kNothing : Work::kCollective,
                 [&] { return real(values...); });
}

// For one-sided calls, and for the collectives that NCCL turns into sends and receives. Neither
// kind makes it wait for all ranks.
template <class... Parameters>
ncclResult_t PassTransfers(const Library& nccl, ncclResult_t (*real)(Parameters...),
                           Parameters... values) {
  const std::tuple<Parameters...> named(values...);
  return Forward(nccl, std::get<ncclComm_t>(named), std::get<cudaStream_t>(named), Work::kTransfer,
                 [&] { return real(values...); });
}

ncclResult_t Send(const Library& nccl, decltype(&ncclSend) real, const void* data, size_t count,
                  ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);
ncclResult_t Recv(const Library& nccl, decltype(&ncclRecv) real, void* data, size_t count,
                  ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream);
ncclResult_t GroupStart(const Library& nccl, decltype(&ncclGroupStart) real);
ncclResult_t GroupEnd(const Library& nccl, decltype(&ncclGroupEnd) real);
ncclResult_t GroupSimulateEnd(const Library& nccl, decltype(&ncclGroupSimulateEnd) real,
                              ncclSimInfo_t* info);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_GROUP_H_
