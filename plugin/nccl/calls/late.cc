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
template <class Wanted, class Run>
Status OnEachAtOnce(const Library& nccl, Parts begin, Parts end, const Wanted& wanted,
                    const Run& run) {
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

// This goes on after a failure, since other ranks may still be waiting for the other teams.
Status RunParts(const Library& nccl, std::vector<Part>& parts, bool transfers_follow) {
  const auto run = [&](Part& part) { return RunPart(part, transfers_follow); };
  Status status;
  for (auto begin = parts.begin(); begin != parts.end();) {
    const auto end = std::find_if(
        begin, parts.end(), [&](const Part& part) { return part.comm->id() != begin->comm->id(); });
    KeepFirst(&status,
              OnEachAtOnce(nccl, begin, end, [](const Part& part) { return part.late; }, run));
    begin = end;
  }
  return status;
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

}  // namespace

Status RunLate(const Library& nccl, std::vector<Part>& parts, ncclResult_t forwarded,
               ncclResult_t* last) {
  if (forwarded == ncclInProgress) {
    for (const Part& part : parts) TRUESUM_TRY(part.comm->AwaitNccl());
  }
  // A failure stays with its communicator, which reports it below.
  static_cast<void>(OnEachAtOnce(
      nccl, parts.begin(), parts.end(),
      [](const Part& part) { return part.late && part.comm->awaits_first_collective(); },
      [](Part& part) {
        return part.comm->CompleteSetUp(part.nccl_has_collective ? nullptr : part.sums.data());
      }));

  SortByTeam(&parts);
  // A peer may need one of the transfers before it makes a sum, so the sums run beside them.
  const bool transfers = std::any_of(parts.begin(), parts.end(),
                                     [](const Part& part) { return !part.transfers.empty(); });
  const auto forks = [](const Part& part) {
    return !part.late || part.sums.empty() || Declined(part) || part.comm->ForkAhead();
  };
  if (transfers && GlobalNcclVariables().blocking_launches &&
      std::all_of(parts.begin(), parts.end(), forks)) {
    auto sums = std::async(std::launch::async, [&] {
      const Inside guard(nccl);
      return RunParts(nccl, parts, transfers);
    });
    const Status handed_over = HandOverTheRest(nccl, parts, last);
    TRUESUM_TRY(sums.get());
    return handed_over;
  }
  TRUESUM_TRY(RunParts(nccl, parts, transfers));
  return HandOverTheRest(nccl, parts, last);
}

}  // namespace truesum::nccl
