#include "plugin/nccl/calls/late.h"

#include <algorithm>
#include <future>

#include "plugin/nccl/calls/forwarding.h"
#include "plugin/nccl/library/errors.h"
#include "plugin/nccl/library/variables.h"

namespace truesum::nccl {
namespace {

using Parts = std::vector<Part>::iterator;

// One thread may drive several ranks, which wait for each other.
template <class Run>
Status OnEachAtOnce(const Library& nccl, Parts begin, Parts end, const Run& run) {
  const auto wanted = [](const Part& part) { return part.late; };
  begin = std::find_if(begin, end, wanted);
  if (begin == end) return {};
  std::vector<std::future<Status>> others;
  for (auto part = std::next(begin); part != end; ++part) {
    if (!wanted(*part)) continue;
    others.push_back(std::async(std::launch::async, [&, part] {
      const Inside guard(nccl);
      return run(*part);
    }));
  }
  Status status = run(*begin);
  for (auto& other : others) KeepFirst(&status, other.get());
  return status;
}

bool Declined(const Part& part) { return part.comm->set_up().stage() == Stage::kDeclined; }

Status RunPart(Part& part, bool transfers_follow) {
  Communicator& comm = *part.comm;
  if (part.audited) ExcuseAudit(comm, comm.Compare(*part.audited));
  return part.sums.empty() || Declined(part) ? Status{}
                                             : comm.Run(part.sums, part.forked || transfers_follow);
}

// The teams take turns in an order that all ranks share. This goes on after a failure, since other
// ranks may still be waiting for the other teams.
template <class Run>
Status OnLateParts(const Library& nccl, std::vector<Part>& parts, const Run& run) {
  SortByTeam(&parts);
  Status status;
  for (auto begin = parts.begin(); begin != parts.end();) {
    const auto end = std::find_if(
        begin, parts.end(), [&](const Part& part) { return part.comm->id() != begin->comm->id(); });
    KeepFirst(&status, OnEachAtOnce(nccl, begin, end, run));
    begin = end;
  }
  return status;
}

bool HoldTransfers(const std::vector<Part>& parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [](const Part& part) { return !part.transfers.empty(); });
}

// Gives NCCL the transfers, and the sums that set-up has just declined, as one more group.
Status HandOverTheRest(const Library& nccl, std::vector<Part>& parts, ncclResult_t* last) {
  bool any = false;
  for (const Part& part : parts) {
    if (part.transfers.empty() && (part.sums.empty() || !Declined(part))) continue;
    if (part.comm->stopped()) return Stopped();
    any = true;
  }
  if (!any) return {};
  nccl.ncclGroupStart();
  for (Part& part : parts) {
    for (const Transfer& transfer : part.transfers)
      HandOver(nccl, *part.comm, transfer, part.streams->main);
    if (!Declined(part)) continue;
    for (const Call& call : part.sums) {
      HandBack(nccl, *part.comm, call, part.streams->main);
      NoteForwarded(*part.comm, call, CannotRun());
    }
  }
  *last = nccl.ncclGroupEnd();
  return *last == ncclInProgress ? Status{} : FromResult(nccl, *last, "ncclGroupEnd");
}

// A peer may need one of the transfers before it makes a sum, so the sums run beside them.
Status RunSumsAndTransfers(const Library& nccl, std::vector<Part>& parts, ncclResult_t* last) {
  const bool transfers = HoldTransfers(parts);
  TRUESUM_TRY(OnLateParts(nccl, parts, [&](Part& part) { return RunPart(part, transfers); }));
  return HandOverTheRest(nccl, parts, last);
}

// Moves all parts to the stream that captures the graph, and ends their calls there.
Status RecordGraph(const Library& nccl, std::vector<Part>& parts, void* recorder) {
  Status status;
  for (Part& part : parts)
    KeepFirst(&status, part.comm->Begin(part.streams.emplace(StreamSet{recorder})));
  ncclResult_t last = ncclSuccess;
  if (status.ok()) status = RunSumsAndTransfers(nccl, parts, &last);
  for (const Part& part : parts) {
    if (last == ncclInProgress) KeepFirst(&status, part.comm->AwaitNccl());
    part.comm->End(false);
  }
  return status;
}

}  // namespace

bool NeedsOneGraph(const std::vector<Part>& parts) {
  if (!GlobalNcclVariables().blocking_launches || !HoldTransfers(parts)) return false;
  bool sums = false;
  for (const Part& part : parts) {
    if (!part.streams || part.nccl_has_collective || part.comm->IsCapturing(part.streams->main) ||
        part.comm->team().ordinal() != parts[0].comm->team().ordinal()) {
      return false;
    }
    sums = sums || (!part.sums.empty() && part.on_gpu());
  }
  return sums;
}

Status RunLate(const Library& nccl, std::vector<Part>& parts, ncclResult_t forwarded,
               ncclResult_t* last) {
  if (forwarded == ncclInProgress) {
    for (const Part& part : parts) TRUESUM_TRY(part.comm->AwaitNccl());
  }
  // NCCL's warm-up would run ahead of a transfer that a peer may need before it makes its sum.
  const bool warms_up = !HoldTransfers(parts);
  // A failure stays with its communicator, which reports it below.
  static_cast<void>(OnLateParts(nccl, parts, [&](Part& part) -> Status {
    if (!part.comm->awaits_first_collective()) return {};
    return part.comm->CompleteSetUp(warms_up && !part.nccl_has_collective ? part.sums.data()
                                                                          : nullptr);
  }));
  if (!NeedsOneGraph(parts)) return RunSumsAndTransfers(nccl, parts, last);
  const auto summing =
      std::find_if(parts.begin(), parts.end(), [](const Part& part) { return !part.sums.empty(); });
  return CommunicatorPtr(summing->comm)->AsOneGraph(summing->streams->main, [&](void* recorder) {
    return RecordGraph(nccl, parts, recorder);
  });
}

}  // namespace truesum::nccl
