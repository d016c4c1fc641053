#include "plugin/nccl/calls/batch.h"

#include <algorithm>
#include <future>

#include "plugin/nccl/calls/forwarding.h"
#include "plugin/nccl/calls/late.h"
#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {
namespace {

// The per-thread handle means another stream on each thread. The legacy stream is the same on all
// of them, and is ordered with each thread's own.
Status LeavePerThreadStream(Communicator& comm, StreamSet* streams) {
  std::vector<void*> all = streams->others;
  all.insert(all.begin(), streams->main);
  if (std::count(all.begin(), all.end(), cudaStreamPerThread) == 0) return {};
  if (comm.IsCapturing(cudaStreamPerThread)) {
    return {TRUESUM_UNSUPPORTED,
            "this call ends on another thread, which cannot add to the capture of this thread's "
            "cudaStreamPerThread: capture a stream of your own"};
  }
  std::replace(all.begin(), all.end(), static_cast<void*>(cudaStreamPerThread),
               static_cast<void*>(cudaStreamLegacy));
  *streams = {all[0], {all.begin() + 1, all.end()}};
  return {};
}

void FinishInBackground(const Library& nccl, std::vector<Part> parts,
                        ncclResult_t forwarded) noexcept {
  const Inside guard(nccl);
  ncclResult_t last = ncclSuccess;
  const Status status = Catching([&] { return RunLate(nccl, parts, forwarded, &last); });
  for (const Part& part : parts) {
    // The call has returned, so the communicator's error is the only way left to tell the program.
    static_cast<void>(part.comm->team().failure().Set(status));
    part.comm->End(last == ncclInProgress);
    part.comm->AddBackgroundTasks(-1);
  }
}

}  // namespace

Part& Batch::PartOf(const CommunicatorPtr& comm) {
  const auto found = std::find_if(parts_.rbegin(), parts_.rend(),
                                  [&](const Part& part) { return part.comm == comm; });
  return found != parts_.rend() ? *found : parts_.emplace_back(Part{comm});
}

void Batch::NoteForwarded(const CommunicatorPtr& comm, void* stream, Work work) {
  Part& part = PartOf(comm);
  nccl_has_work_ = true;
  nccl_has_transfers_ = nccl_has_transfers_ || work == Work::kTransfer;
  if (work != Work::kNothing) part.UseStream(stream, work);
}

void Batch::Clear() {
  parts_.clear();
  nccl_has_work_ = nccl_has_transfers_ = false;
}

// Even when transfers are held back, a first one must not wait behind set-up: its other end may be
// unable to return from its call, and so to reach the sum, until NCCL has connected the two.
// ConnectedPeers knows that of a communicator with sums. Of another, any transfer may be a first.
void Batch::HandOverTransfers(const Library& nccl, bool hold_back) {
  const bool sets_up = std::any_of(parts_.begin(), parts_.end(), [](const Part& part) {
    return part.late && part.comm->awaits_first_collective();
  });
  for (Part& part : parts_) {
    const auto held = [&](const Transfer& transfer) {
      return hold_back && !(sets_up && part.sums.empty()) &&
             !(part.late && part.comm->connected_peers().IsFirst(transfer.peer, transfer.outgoing));
    };
    std::vector<Transfer>& all = part.transfers;
    const auto first = std::stable_partition(all.begin(), all.end(), held);
    for (auto transfer = first; transfer != all.end(); ++transfer) {
      HandOver(nccl, *part.comm, *transfer, transfer->stream);
      NoteForwarded(part.comm, transfer->stream, Work::kTransfer);
    }
    all.erase(first, all.end());
  }
}

Status Batch::Begin(int late_parts) {
  for (Part& part : parts_) {
    if (!part.streams) continue;
    const bool ends_elsewhere = !part.comm->config().blocking && (late_parts > 0 || nccl_has_work_);
    if ((!part.sums.empty() || part.audited) && (ends_elsewhere || (part.late && late_parts > 1))) {
      const Status left = LeavePerThreadStream(*part.comm, &*part.streams);
      if (!part.sums.empty()) TRUESUM_TRY(left);
    }
    // If there is nothing of truesum's to launch, NCCL is left to answer for a bad stream.
    const Status begun = part.comm->Begin(*part.streams);
    if (!part.sums.empty()) TRUESUM_TRY(begun);
    if (part.audited && begun.ok()) ExcuseAudit(*part.comm, part.comm->KeepInput(*part.audited));
    if (part.nccl_has_collective || part.late) part.comm->connected_peers().NoteCollective();
  }
  return {};
}

// A GPU's first transfer waits for all running kernels. An early sum may be waiting for a peer that
// needs one of the group's sends first, so this one time the sums are launched after the sends.
int Batch::PutOffForFirstTransfer() {
  bool first = false;
  for (const Part& part : parts_)
    first = (part.nccl_has_transfer && part.comm->NoteTransfer(part.streams->main)) || first;
  if (!first) return 0;
  int put_off = 0;
  for (Part& part : parts_) {
    if (part.late || part.sums.empty() || !part.comm->ForkAhead()) continue;
    part.late = part.forked = true;
    ++put_off;
  }
  return put_off;
}

ncclResult_t Batch::LaunchEarly(const Library& nccl, const End& end, Status* status) {
  // A sum on the host waits for its peers, so it gets a thread if there is anything else to do.
  std::vector<std::future<Status>> on_host;
  const bool alone = parts_.size() == 1 && !nccl_has_work_;
  for (Part& part : parts_) {
    if (part.late || part.sums.empty()) continue;
    const auto run = [&, own = &part] {
      const Inside guard(nccl);
      return own->comm->Run(own->sums, nccl_has_transfers_);
    };
    KeepFirst(status, alone || part.on_gpu() ? run() : Catching([&] {
                on_host.push_back(std::async(std::launch::async, run));
                return Status{};
              }));
  }
  ncclResult_t result = ncclSuccess;
  if (status->ok()) {
    result = end();
  } else {
    Drop(nccl, end);
  }
  for (auto& sum : on_host) KeepFirst(status, sum.get());
  return result;
}

ncclResult_t Batch::LaunchLate(const Library& nccl, ncclResult_t forwarded) {
  const bool would_wait = std::any_of(parts_.begin(), parts_.end(), [&](const Part& part) {
    return part.late && !part.comm->config().blocking &&
           (forwarded == ncclInProgress || !part.comm->runs_at_once());
  });
  Status status;
  ncclResult_t last = ncclSuccess;
  if (would_wait) {
    for (const Part& part : parts_) part.comm->AddBackgroundTasks(1);
    status = StartThread("truesum group", [&nccl, parts = parts_, forwarded] {
      FinishInBackground(nccl, parts, forwarded);
    });
    if (status.ok()) return ncclInProgress;
    for (const Part& part : parts_) part.comm->AddBackgroundTasks(-1);
  } else {
    status = Catching([&] { return RunLate(nccl, parts_, forwarded, &last); });
  }
  return EndAll(status.ok() ? last : Report(status, parts_[0].comm->team().rank()));
}

ncclResult_t Batch::EndAll(ncclResult_t result) {
  for (const Part& part : parts_) {
    if (part.streams) part.comm->End(result == ncclInProgress);
    if (result != ncclInProgress) part.comm->Settle();
  }
  return result;
}

ncclResult_t Batch::Launch(const Library& nccl, const End& end) {
  if (parts_.size() > 1) SortByTeam(&parts_);
  int late_parts = 0;
  bool hold_back = false;
  const bool as_graph = !nccl_has_work_ && NeedsOneGraph(parts_);
  for (Part& part : parts_) {
    const bool late_sums = !part.sums.empty() && (as_graph || !part.comm->runs_at_once());
    const bool sets_up = part.nccl_has_collective && part.comm->awaits_first_collective();
    part.late = late_sums || sets_up || part.audited;
    late_parts += part.late ? 1 : 0;
    // An audit leaves the group whole, so that NCCL computes just what it would have.
    hold_back = hold_back || late_sums;
  }
  HandOverTransfers(nccl, hold_back);

  Status status = Catching([&] { return Begin(late_parts); });
  if (status.ok()) {
    late_parts += PutOffForFirstTransfer();
  } else {
    Drop(nccl, end);
  }
  const ncclResult_t result = status.ok() ? LaunchEarly(nccl, end, &status) : ncclSuccess;
  if (!status.ok()) return EndAll(Report(status, parts_[0].comm->team().rank()));
  return late_parts == 0 || Failed(result) ? EndAll(result) : LaunchLate(nccl, result);
}

ncclResult_t Batch::Simulate(const Library& nccl, const End& end) {
  for (const Part& part : parts_) {
    for (const Call& call : part.sums) HandBack(nccl, *part.comm, call, call.stream);
  }
  HandOverTransfers(nccl, false);
  return end();
}

void Batch::Drop(const Library& nccl, const End& end) {
  // NCCL drops a group only for an error of its own, so it is given one.
  if (nccl_has_work_) nccl.ncclAllGather(nullptr, nullptr, 0, ncclUint8, nullptr, nullptr);
  end();
}

}  // namespace truesum::nccl
