#include "plugin/nccl/calls/batch.h"

#include <algorithm>
#include <future>

#include "plugin/base/environment.h"
#include "plugin/base/log.h"
#include "plugin/nccl/calls/forwarding.h"

namespace truesum::nccl {
namespace {

template <class Predicate>
bool AnyOf(const std::vector<Tasks>& comms, const Predicate& holds) {
  return std::any_of(comms.begin(), comms.end(), holds);
}

bool HasSums(const Tasks& tasks) { return !tasks.sums.empty(); }
bool HoldsTransfers(const Tasks& tasks) { return !tasks.transfers.empty(); }
bool HasTransfers(const Tasks& tasks) { return tasks.nccl_has_transfer || HoldsTransfers(tasks); }
bool InSecondRound(const Tasks& tasks) { return tasks.needs.second_round(); }
bool Declined(const Tasks& tasks) { return tasks.comm->set_up.stage() == Stage::kDeclined; }

bool SumsOnGpu(const Tasks& tasks) {
  return HasSums(tasks) && tasks.comm->team.membership().facts().most_ranks_on_a_gpu > 0;
}

// Whether NCCL must connect a transfer of a team whose own set-up is done.
bool ConnectsLate(const Tasks& tasks) {
  const Communicator& comm = *tasks.comm;
  const auto connects = [&](const Transfer& transfer) {
    return transfer.peer != comm.team.rank() &&
           !comm.connected_peers.HadTransfer(transfer.peer, transfer.outgoing);
  };
  return !tasks.needs.set_up &&
         std::any_of(tasks.transfers.begin(), tasks.transfers.end(), connects);
}

// Whether sums can start while a transfer that was launched before them is waiting.
bool SumsCanOvertake(const Tasks& tasks) {
  return SumsOnGpu(tasks) && !GlobalSettings().nccl.blocking_launches &&
         !tasks.comm->config.ordered_launches;
}

// Whether sums are sure to be launched without NCCL, and without a wait that is not allowed. On the
// host, a sum is computed by the thread that calls.
bool RunsAtOnce(Communicator& comm) {
  const std::lock_guard lock(comm.lifecycle.mutex());
  return !comm.lifecycle.stopped() && comm.set_up.stage() == Stage::kRouted &&
         !comm.set_up.on_network() && (comm.team.device().facts().gpu || comm.config.blocking);
}

// Under CUDA_LAUNCH_BLOCKING, a launch returns only when the GPU is idle. Sums can then run beside
// transfers only as branches of one graph.
bool NeedsOneGraph(const std::vector<Tasks>& comms) {
  const auto cannot_join = [&](const Tasks& tasks) {
    return !tasks.streams || tasks.nccl_has_collective ||
           tasks.comm->queue.IsCapturing(tasks.streams->main) ||
           tasks.comm->team.ordinal() != comms[0].comm->team.ordinal();
  };
  return GlobalSettings().nccl.blocking_launches && AnyOf(comms, HoldsTransfers) &&
         !AnyOf(comms, cannot_join) && AnyOf(comms, SumsOnGpu);
}

// Ranks may name a group's communicators in different orders. This sorts them alike on all ranks.
void SortByTeam(std::vector<Tasks>& comms) {
  std::sort(comms.begin(), comms.end(), [](const Tasks& a, const Tasks& b) {
    return a.comm->set_up.team_id() < b.comm->set_up.team_id();
  });
}

// The per-thread handle means another stream on each thread. The legacy stream is the same on all
// of them, and is ordered with each thread's own.
Status LeavePerThreadStream(Communicator& comm, StreamSet* streams) {
  std::vector<void*> all = streams->others;
  all.insert(all.begin(), streams->main);
  if (std::count(all.begin(), all.end(), cudaStreamPerThread) == 0) return {};
  if (comm.queue.IsCapturing(cudaStreamPerThread)) {
    return {TRUESUM_UNSUPPORTED,
            "this call ends on another thread, which cannot add to the capture of this thread's "
            "cudaStreamPerThread: capture a stream of your own"};
  }
  std::replace(all.begin(), all.end(), static_cast<void*>(cudaStreamPerThread),
               static_cast<void*>(cudaStreamLegacy));
  *streams = {all[0], {all.begin() + 1, all.end()}};
  return {};
}

// Gives a transfer to NCCL's open group. A failure there fails the group's end too.
void HandOver(const Library& nccl, Communicator& comm, const Transfer& transfer, void* stream) {
  const auto& [outgoing, data, count, type, peer, own_stream] = transfer;
  comm.connected_peers.NoteTransfer(peer, outgoing);
  if (outgoing) {
    nccl.ncclSend(data, count, type, peer, comm.handle, static_cast<cudaStream_t>(stream));
  } else {
    nccl.ncclRecv(data, count, type, peer, comm.handle, static_cast<cudaStream_t>(stream));
  }
}

// Gives NCCL's open group the remaining transfers, and the sums that set-up has just declined.
void HandOverRest(const Library& nccl, const Tasks& tasks) {
  for (const Transfer& transfer : tasks.transfers)
    HandOver(nccl, *tasks.comm, transfer, tasks.streams->main);
  if (!Declined(tasks)) return;
  for (const Call& call : tasks.sums) {
    HandBack(nccl, *tasks.comm, call, tasks.streams->main);
    NoteForwarded(*tasks.comm, call, CannotRun());
  }
}

// An audit's trouble is never the program's, so it is only logged.
void RunAuditStep(const Tasks& tasks, Status (Audit::*step)(const Call&, void*)) {
  if (!tasks.audited) return;
  Communicator& comm = *tasks.comm;
  const Status status = comm.queue.OnStream(
      [&, &call = *tasks.audited](void* stream) { return (comm.audit.*step)(call, stream); });
  if (!status.ok() && status.code != TRUESUM_ABORTED)
    LogOnce(LogLevel::kWarn, comm.team.rank(), "the audit has stopped: " + status.message);
}

// Runs `step` for each communicator of the second round. The teams take turns in an order that all
// ranks share. The ranks of one team wait for each other, so each gets a thread. This goes on after
// a failure, since other ranks may still be waiting for the other teams.
Status ForEachTeam(const Library& nccl, std::vector<Tasks>& comms,
                   const std::function<Status(Tasks&)>& step) {
  SortByTeam(comms);
  Status status;
  for (auto next = comms.begin(); next != comms.end();) {
    Tasks& first = *next++;
    if (!InSecondRound(first)) continue;
    // A step of set-up may change the ids, so the team's ranks are found before any starts.
    const auto end = std::find_if(next, comms.end(), [&](const Tasks& tasks) {
      return tasks.comm->set_up.team_id() != first.comm->set_up.team_id();
    });
    std::vector<std::future<Status>> others;
    for (; next != end; ++next) {
      if (!InSecondRound(*next)) continue;
      others.push_back(std::async(std::launch::async, [&, next] {
        const Inside guard(nccl);
        return step(*next);
      }));
    }
    KeepFirst(&status, step(first));
    for (auto& other : others) KeepFirst(&status, other.get());
  }
  return status;
}

// Launches the second round's sums. NCCL then gets the rest as one more group, whose result goes to
// `*result`.
Status RunSumsAndTransfers(const Library& nccl, std::vector<Tasks>& comms, ncclResult_t* result) {
  const bool beside = AnyOf(comms, HasTransfers);
  TRUESUM_TRY(ForEachTeam(nccl, comms, [&](Tasks& tasks) {
    RunAuditStep(tasks, &Audit::Compare);
    return HasSums(tasks) && !Declined(tasks) ? tasks.comm->queue.Run(tasks.sums, beside)
                                              : Status{};
  }));
  Communicator* any = nullptr;
  for (const Tasks& tasks : comms) {
    if (!HoldsTransfers(tasks) && !(HasSums(tasks) && Declined(tasks))) continue;
    if (tasks.comm->lifecycle.stopped()) return Stopped();
    any = tasks.comm.get();
  }
  if (any == nullptr) return {};
  // NCCL calls CUDA on this thread. Without a context here, that would start one on GPU 0.
  nccl.ncclGroupStart();
  for (const Tasks& tasks : comms) tasks.comm->queue.OnDevice([&] { HandOverRest(nccl, tasks); });
  any->queue.OnDevice([&] { *result = nccl.ncclGroupEnd(); });
  return *result == ncclInProgress ? Status{} : FromResult(nccl, *result, "ncclGroupEnd");
}

// Moves all calls to the stream that captures the graph, and ends them there.
Status RecordGraph(const Library& nccl, std::vector<Tasks>& comms, void* recorder) {
  Status status;
  for (Tasks& tasks : comms)
    KeepFirst(&status, tasks.comm->queue.Begin(tasks.streams.emplace(StreamSet{recorder})));
  ncclResult_t result = ncclSuccess;
  if (status.ok()) status = RunSumsAndTransfers(nccl, comms, &result);
  for (const Tasks& tasks : comms) {
    if (result == ncclInProgress) KeepFirst(&status, tasks.comm->lifecycle.AwaitNccl());
    tasks.comm->queue.End(false);
  }
  return status;
}

}  // namespace

void Tasks::UseStream(void* stream, Work work) {
  if (!streams) streams = {stream};
  std::vector<void*>& others = streams->others;
  auto found = std::find(others.begin(), others.end(), stream);
  if (stream != streams->main && found == others.end()) found = others.insert(found, stream);
  if (work == Work::kNothing) return;
  // NCCL joins the streams that it was given, so it passes on the order of any one of them.
  if (!nccl_has_collective && !nccl_has_transfer && stream != streams->main)
    std::swap(streams->main, *found);
  (work == Work::kCollective ? nccl_has_collective : nccl_has_transfer) = true;
}

Tasks& Batch::TasksOf(const CommunicatorPtr& comm) {
  const auto found = std::find_if(comms_.rbegin(), comms_.rend(),
                                  [&](const Tasks& tasks) { return tasks.comm == comm; });
  return found != comms_.rend() ? *found : comms_.emplace_back(Tasks{comm});
}

void Batch::NoteForwarded(const CommunicatorPtr& comm, void* stream, Work work) {
  Tasks& tasks = TasksOf(comm);
  nccl_has_work_ = true;
  if (work != Work::kNothing) tasks.UseStream(stream, work);
}

void Batch::Clear() {
  comms_.clear();
  nccl_has_work_ = false;
}

// Gives NCCL the transfers of the first round. A peer that is waiting to be connected cannot reach
// another communicator's set-up, so such transfers go ahead of their own sums if they can.
void Batch::HandOverTransfers(const Library& nccl, const TransferOrder& order) {
  for (Tasks& tasks : comms_) {
    std::vector<Transfer>& all = tasks.transfers;
    tasks.transfers_lead = order.set_up_follows() && tasks.needs.nccl_for_sums &&
                           ConnectsLate(tasks) && SumsCanOvertake(tasks);
    const auto now = std::stable_partition(all.begin(), all.end(), [&](const Transfer& transfer) {
      if (tasks.transfers_lead) return false;
      return order.second_round(
          tasks.needs, tasks.comm->connected_peers.IsFirst(transfer.peer, transfer.outgoing));
    });
    for (auto transfer = now; transfer != all.end(); ++transfer) {
      HandOver(nccl, *tasks.comm, *transfer, transfer->stream);
      NoteForwarded(tasks.comm, transfer->stream, Work::kTransfer);
    }
    all.erase(now, all.end());
  }
}

Status Batch::BeginCalls() {
  const auto deferred = std::count_if(comms_.begin(), comms_.end(), InSecondRound);
  const bool may_return_early =
      AnyOf(comms_, [](const Tasks& tasks) { return !tasks.comm->config.blocking; });
  for (Tasks& tasks : comms_) {
    if (!tasks.streams) continue;
    Communicator& comm = *tasks.comm;
    const bool changes_thread = (may_return_early && (deferred > 0 || nccl_has_work_)) ||
                                (InSecondRound(tasks) && deferred > 1);
    // If there is nothing of truesum's to launch, NCCL is left to answer for a bad stream.
    if ((HasSums(tasks) || tasks.audited) && changes_thread) {
      const Status left = LeavePerThreadStream(comm, &*tasks.streams);
      if (HasSums(tasks)) TRUESUM_TRY(left);
    }
    const Status begun = comm.queue.Begin(*tasks.streams);
    if (HasSums(tasks)) TRUESUM_TRY(begun);
    if (begun.ok()) RunAuditStep(tasks, &Audit::KeepInput);
    if (tasks.nccl_has_collective || InSecondRound(tasks)) comm.connected_peers.NoteCollective();
  }
  return {};
}

// A GPU's first transfer is set-up, since it waits for all running kernels while NCCL enlarges
// their stacks. The sums therefore follow it, but on a side stream that branches off before it, as
// they do for any transfer that leads.
void Batch::ForkBeforeTransfers() {
  bool first = false;
  for (const Tasks& tasks : comms_)
    first = (tasks.nccl_has_transfer && tasks.comm->queue.NoteTransfer()) || first;
  for (Tasks& tasks : comms_) {
    if (first && HasSums(tasks) && !InSecondRound(tasks))
      tasks.needs.nccl_for_sums = tasks.comm->queue.Fork();
    if (tasks.transfers_lead) tasks.comm->queue.Fork();
  }
}

Status Batch::FirstRound(const Library& nccl, const End& end, ncclResult_t* result) {
  std::vector<std::future<Status>> on_host;
  Status status = Catching([&]() -> Status {
    TRUESUM_TRY(BeginCalls());
    ForkBeforeTransfers();
    const bool beside = AnyOf(comms_, HasTransfers);
    Status launched;
    for (Tasks& tasks : comms_) {
      if (!HasSums(tasks) || InSecondRound(tasks)) continue;
      const auto run = [&nccl, &tasks, beside] {
        const Inside guard(nccl);
        return tasks.comm->queue.Run(tasks.sums, beside);
      };
      // A sum on the host waits for its peers, so it gets a thread if there is anything else to do.
      if (SumsOnGpu(tasks) || (comms_.size() == 1 && !nccl_has_work_)) {
        KeepFirst(&launched, run());
      } else {
        on_host.push_back(std::async(std::launch::async, run));
      }
    }
    return launched;
  });
  if (status.ok()) {
    *result = end();
  } else {
    Drop(nccl, end);
  }
  for (auto& sums : on_host) KeepFirst(&status, sums.get());
  return status;
}

// `*result` is that of NCCL's latest group, before and afterwards.
Status Batch::SecondRound(const Library& nccl, ncclResult_t* result) {
  if (std::exchange(*result, ncclSuccess) == ncclInProgress) {
    for (const Tasks& tasks : comms_) TRUESUM_TRY(tasks.comm->lifecycle.AwaitNccl());
  }
  // NCCL's warm-up would run ahead of a transfer that a peer may need before it makes its sum.
  const bool warms_up = !AnyOf(comms_, HoldsTransfers);
  // A failure stays with its communicator, which reports it below.
  static_cast<void>(ForEachTeam(nccl, comms_, [&](Tasks& tasks) -> Status {
    if (tasks.comm->set_up.stage() != Stage::kJoined) return {};
    std::optional<Call> first_sum;
    if (warms_up && HasSums(tasks) && !tasks.nccl_has_collective)
      first_sum.emplace(tasks.sums[0]).stream = tasks.streams->main;
    return tasks.comm->set_up.Complete(first_sum);
  }));
  if (!NeedsOneGraph(comms_)) return RunSumsAndTransfers(nccl, comms_, result);
  const Tasks& summing = *std::find_if(comms_.begin(), comms_.end(), HasSums);
  return summing.comm->queue.AsOneGraph(
      summing.streams->main, [&](void* recorder) { return RecordGraph(nccl, comms_, recorder); });
}

// Runs the second round on a thread, which keeps the communicators busy.
Status Batch::StartSecondRound(const Library& nccl, ncclResult_t result) {
  const auto finish = [&nccl, batch = std::make_shared<Batch>(*this), first = result] {
    const Inside guard(nccl);
    ncclResult_t latest = first;
    const Status status = Catching([&] { return batch->SecondRound(nccl, &latest); });
    for (const Tasks& tasks : batch->comms_) {
      // The call has returned, so the communicator's error is the only way to tell the program.
      static_cast<void>(tasks.comm->team.failure().Set(status));
      tasks.comm->queue.End(latest == ncclInProgress);
    }
    // The program may poll only some of them, so none is idle before all have ended.
    for (const Tasks& tasks : batch->comms_) tasks.comm->lifecycle.AddBackgroundThreads(-1);
  };
  for (const Tasks& tasks : comms_) tasks.comm->lifecycle.AddBackgroundThreads(1);
  Status status = StartThread("truesum group", finish);
  if (status.ok()) return {};
  for (const Tasks& tasks : comms_) tasks.comm->lifecycle.AddBackgroundThreads(-1);
  return status;
}

ncclResult_t Batch::Launch(const Library& nccl, const End& end) {
  SortByTeam(comms_);
  const bool as_graph = !nccl_has_work_ && NeedsOneGraph(comms_);
  TransferOrder order;
  for (Tasks& tasks : comms_) {
    Needs& needs = tasks.needs;
    const bool sums = HasSums(tasks);
    needs.nccl_for_sums = sums && (as_graph || !RunsAtOnce(*tasks.comm));
    needs.set_up =
        (sums || tasks.nccl_has_collective) && tasks.comm->set_up.stage() == Stage::kJoined;
    needs.audit = tasks.audited.has_value();
    order.Add(needs);
  }
  HandOverTransfers(nccl, order);

  ncclResult_t result = ncclSuccess;
  Status status = FirstRound(nccl, end, &result);
  if (status.ok() && !Failed(result) && AnyOf(comms_, InSecondRound)) {
    const bool must_not_wait = AnyOf(comms_, [&](const Tasks& tasks) {
      return InSecondRound(tasks) && !tasks.comm->config.blocking &&
             (result == ncclInProgress || !RunsAtOnce(*tasks.comm));
    });
    status = Catching([&] {
      return must_not_wait ? StartSecondRound(nccl, result) : SecondRound(nccl, &result);
    });
    if (must_not_wait && status.ok()) return ncclInProgress;
  }
  if (!status.ok()) result = Report(status, comms_[0].comm->team.rank());
  for (const Tasks& tasks : comms_) {
    if (tasks.streams) tasks.comm->queue.End(result == ncclInProgress);
    if (result != ncclInProgress) tasks.comm->queue.Settle();
  }
  return result;
}

ncclResult_t Batch::Simulate(const Library& nccl, const End& end) {
  for (const Tasks& tasks : comms_) {
    for (const Call& call : tasks.sums) HandBack(nccl, *tasks.comm, call, call.stream);
  }
  HandOverTransfers(nccl, {});
  return end();
}

void Batch::Drop(const Library& nccl, const End& end) const {
  if (nccl_has_work_) CancelOpenGroup(nccl);
  end();
}

}  // namespace truesum::nccl
