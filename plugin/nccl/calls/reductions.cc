#include "plugin/nccl/calls/reductions.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/base/log.h"

namespace truesum::nccl {
namespace {

constexpr unsigned kConfigMagic = 0xcafebeef;

Status Configure(const CallConfig& config, Call* call) {
  if (config.magic != kConfigMagic || config.size < offsetof(CallConfig, other_tuning)) {
    return InvalidArgument("the config was not set by NCCL_COLLCONFIG_INITIALIZER");
  }
  if (config.max_ctas > 0) call->max_blocks = config.max_ctas;
  if (config.size >= sizeof config) call->launch_event = config.launch_event;
  return {};
}

Status Admit(const Request& request, Communicator& comm, Call* call) {
  Team& team = comm.team;
  if (comm.set_up.stage() == Stage::kRefusing) return team.failure().Set(comm.set_up.reason());
  TRUESUM_TRY(team.status());
  if (request.config != nullptr) TRUESUM_TRY(Configure(*request.config, call));
  return Validate(*call, team.rank(), Overlap::kInPlaceOfAnyRank);
}

// Logs the line that NCCL would have logged for a sum, had truesum not taken it.
// Scripts parse NCCL's lines, so this one has the very same shape. NCCL does not tell its count of
// operations, so opCount counts the communicator's sums that truesum has taken.
void LogSum(const Request& request, const CommunicatorPtr& comm) {
  constexpr const char* kNcclNames[] = {"AllReduce", "ReduceScatter", "Reduce"};
  static_assert(std::size(kNcclNames) == std::size(kCollectiveNames));
  const Team& team = comm->team;
  if (!team.settings().logs_sums) return;
  // NCCL prints pointers with printf.
  const auto address = [](const void* at) {
    return at == nullptr ? "(nil)" : fmt::format("{}", at);
  };
  LogAsLibrary(
      fmt::format("{}:{}:{} [{}] NCCL INFO {}: opCount {:x} sendbuff {} recvbuff {} count {} "
                  "datatype {} op {} root {} comm {} [nranks={}] stream {}\n",
                  HostNameInLog(), getpid(), syscall(SYS_gettid), team.ordinal(),
                  kNcclNames[static_cast<int>(request.collective)], comm->logged_sums++,
                  address(request.send), address(request.recv), request.count,
                  static_cast<int>(request.type), static_cast<int>(request.op), request.root,
                  address(request.comm), team.size(), address(request.stream)));
}

ncclResult_t LeaveToNccl(const Library& nccl, const CommunicatorPtr& comm, const Call& call,
                         Case asked, const Decision& decision,
                         const std::function<ncclResult_t()>& forward) {
  const Settings& settings = GlobalSettings();
  const Mode mode = settings.shared.mode;
  const int rank = comm->team.rank();
  if (decision.breaks_promise && mode != Mode::kAudit) {
    if (!settings.error.ok()) return Refuse(nccl, settings.error, rank);
    if (settings.strict) {
      return Refuse(
          nccl,
          {TRUESUM_UNSUPPORTED, Explain(*comm, call, decision, "is refused by TRUESUM_STRICT")},
          rank);
    }
  }
  if (comm->set_up.Refuses(call.type, call.op)) return Refuse(nccl, comm->set_up.reason(), rank);

  asked.mode = Mode::kExact;
  const bool audited =
      mode == Mode::kAudit && call.shape.count != 0 && Decide(asked).route != Route::kNccl &&
      Validate(call, rank, Overlap::kInPlaceOfAnyRank).ok() && comm->audit.Due(call.type);

  // A sample is a group of the call and its check. There is scratch for one sample in a group.
  if (audited) GroupStart(nccl, nccl.ncclGroupStart);
  const ncclResult_t result = forward();
  if (!Failed(result)) NoteForwarded(*comm, call, decision);
  if (!audited) return result;
  Tasks& tasks = GroupOf(nccl).batch.TasksOf(comm);
  if (!tasks.audited) tasks.audited = call;
  return GroupEnd(nccl, nccl.ncclGroupEnd);
}

}  // namespace

ncclResult_t Consider(const Library& nccl, const Request& request, Type type,
                      const std::function<ncclResult_t()>& forward) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): forwarding looks it up again.
  const CommunicatorPtr comm = GroupOf(nccl).recent.Lookup(nccl, request.comm);
  const Status ready = comm->set_up.CheckReady();
  const Team& team = comm->team;
  Call call = {{request.collective, team.size(), static_cast<int64_t>(request.count), request.root},
               type,
               OpOf(request.op),
               request.send,
               request.recv,
               request.stream};
  Case asked = {request.collective, call.op, type, GlobalSettings().shared.mode};

  // NCCL is left to answer for a bad root, and for a scalar of another type.
  if (ready.ok() && (request.root < 0 || request.root >= team.size())) return forward();
  if (call.scaled()) {
    const std::optional<ScaledOp> known = comm->scaled_ops.Find(request.op);
    if (!known) {
      asked.knows_scalar = false;
    } else if (known->type == type) {
      call.scalar = known->scalar;
    } else {
      return forward();
    }
  }

  const Decision* decision = &Decide(asked);
  if (decision->route != Route::kNccl && comm->set_up.stage() == Stage::kDeclined)
    decision = &CannotRun();
  if (!ready.ok()) return decision->route == Route::kNccl ? forward() : Refuse(nccl, ready);
  if (decision->route == Route::kNccl)
    return LeaveToNccl(nccl, comm, call, asked, *decision, forward);
  const Status admitted = Admit(request, *comm, &call);
  if (!admitted.ok()) return Refuse(nccl, admitted, comm->team.rank());
  LogSum(request, comm);
  return request.count == 0 ? ncclSuccess : Submit(nccl, comm, call);
}

}  // namespace truesum::nccl
