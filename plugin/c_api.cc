// The functions of truesum.h: they check arguments, call the team, and keep the error's text.

#include <cstring>
#include <memory>
#include <string>

#include "plugin/base/environment.h"
#include "plugin/base/last_error.h"
#include "plugin/base/norm.h"
#include "plugin/base/version.h"
#include "plugin/peer/node_route.h"
#include "plugin/plan/support.h"
#include "plugin/report/counters.h"
#include "plugin/report/last_route.h"
#include "plugin/truesum.h"

struct truesum_team {
  explicit truesum_team(truesum::Settings settings) : team(std::move(settings)) {}

  truesum::SharedBuffers buffers;
  truesum::Team team;  // It comes last, so that it waits for its calls before the buffers go.
  std::vector<truesum::Call> calls;
  unsigned skipped = 0;  // See Call.
};

namespace truesum {
namespace {

template <class Pointer>
Status NotNull(Pointer pointer, const char* name) {
  if (pointer != nullptr) return {};
  return InvalidArgument("{} is null", name);
}

template <class Body>
truesum_status OnTeam(truesum_team* team, Body body) noexcept {
  return Guarded([&]() -> Status {
    TRUESUM_TRY(NotNull(team, "team"));
    return body(team->team);
  });
}

Status CheckMembership(int rank, int size) {
  if (size > kMaxPeerRanks) {
    return Unsupported("size {} is over the limit of {} ranks in a team", size, kMaxPeerRanks);
  }
  if (size < 1) return InvalidArgument("size {} is not positive", size);
  if (rank >= 0 && rank < size) return {};
  return InvalidArgument("rank {} is outside a team of size {}", rank, size);
}

Status CheckOptions(int device, const truesum_options* options) {
  if (options != nullptr && options->size < sizeof(truesum_options)) {
    return InvalidArgument("options.size is {}: start from TRUESUM_OPTIONS_INITIALIZER",
                           options->size);
  }
  if (device >= -1) return {};
  return InvalidArgument("device {} is neither a CUDA ordinal nor -1 for the host", device);
}

Status Create(int rank, int size, int device, truesum_allgather_fn allgather, void* context,
              const truesum_options* options, truesum_team** out) {
  TRUESUM_TRY(NotNull(out, "team"));
  *out = nullptr;
  TRUESUM_TRY(NotNull(allgather, "allgather"));
  TRUESUM_TRY(CheckMembership(rank, size));

  // From here on a failure is told to the other ranks, which would otherwise wait for this one.
  const Status own = CheckOptions(device, options);
  Settings settings = SettingsWith(own.ok() && options != nullptr ? options->settings : nullptr);
  // That route is NCCL's, and the variable may be meant for another part of the program.
  if (settings.shared.route == RouteWish::kNetwork) settings.shared.route = RouteWish::kAuto;
  auto handle = std::make_unique<truesum_team>(std::move(settings));
  Team& team = handle->team;
  team.Open(rank, size, own.ok() ? device : -1);
  const auto gather = [allgather, context](const void* mine, void* all, size_t bytes) -> Status {
    const int result = allgather(context, mine, all, bytes);
    if (result == 0) return {};
    return {TRUESUM_SYSTEM_ERROR, fmt::format("the allgather callback returned {}", result)};
  };
  Status outcome;
  TRUESUM_TRY(team.Join(gather, own, &outcome));
  TRUESUM_TRY(outcome);
  TRUESUM_TRY(team.failure().Set(OpenNodeRoute(team, gather, handle->buffers, &outcome)));
  if (!outcome.ok()) return Unsupported("the ranks cannot share memory: {}", outcome.message);
  const Device::Scope scope(team.device(), true);
  TRUESUM_TRY(team.failure().Set(team.executor().Grow()));
  *out = handle.release();
  return {};
}

Status Enqueue(truesum_team& handle, const Call& call) {
  Team& team = handle.team;
  const Device::Scope scope(team.device());
  const StreamSet streams = {call.stream};
  TRUESUM_TRY(team.device().Begin(streams));
  handle.calls.assign(1, call);
  Status status = team.Run(handle.calls, call.stream);
  // Without its end, a call that has been enqueued could overlap the next one.
  const Status ended = team.device().End(streams);
  return status.ok() && !ended.ok() ? team.failure().Set(ended) : status;
}

Status Known(int value, size_t values, const char* what) {
  if (value >= 0 && static_cast<size_t>(value) < values) return {};
  return InvalidArgument("{} {} is unknown; truesum.h lists them", what, value);
}

Status Translate(const truesum_call* asked, const Team& team, Call* call) {
  constexpr Op kOps[] = {Op::kSum, Op::kAvg, Op::kPreMulSum};
  TRUESUM_TRY(NotNull(asked, "call"));
  if (asked->size < offsetof(truesum_call, addends)) {
    return InvalidArgument("call.size is {}: set it to sizeof(truesum_call)", asked->size);
  }
  TRUESUM_TRY(Known(asked->collective, std::size(kCollectiveNames), "collective"));
  TRUESUM_TRY(Known(asked->type, kTypeCount, "type"));
  TRUESUM_TRY(Known(asked->op, std::size(kOps), "op"));
  call->shape = {static_cast<Collective>(asked->collective), team.size(),
                 static_cast<int64_t>(asked->count)};
  if (call->shape.rooted()) call->shape.root = asked->root;
  call->type = static_cast<Type>(asked->type);
  call->op = kOps[asked->op];
  call->send = asked->send;
  call->recv = asked->recv;
  if (call->scaled()) {
    TRUESUM_TRY(NotNull(asked->scale, "the scale of op 2, which only truesum_run takes,"));
    call->scalar = ScalarFrom(asked->scale, call->type);
  }
  truesum_call whole = {};  // A program may have been built with a header that lacks these fields.
  memcpy(&whole, asked, std::min(asked->size, sizeof whole));
  if (whole.addends > static_cast<size_t>(kMaxAddends / team.size())) {
    return Unsupported("{} addends on each of {} ranks are over the limit of {} in all",
                       whole.addends, team.size(), kMaxAddends);
  }
  call->addends = std::max(static_cast<int>(whole.addends), 1);
  call->late_next_kernel = whole.late_next_kernel != 0;
  return whole.norm != nullptr ? ReadNorm(whole.norm, call->type, &call->norm) : Status{};
}

truesum_status RunCall(truesum_team* handle, const truesum_call* asked, void* stream) {
  return OnTeam(handle, [&](Team& team) -> Status {
    Call call = {};
    call.stream = stream;
    call.skipped = handle->skipped++;  // This call counts as skipped unless it is enqueued.
    TRUESUM_TRY(Translate(asked, team, &call));
    if (stream != nullptr && !team.device().facts().gpu) {
      return InvalidArgument("stream must be NULL for a team on the host");
    }
    TRUESUM_TRY(Validate(call, team.rank(), Overlap::kInPlace));
    TRUESUM_TRY(team.failure().Get());
    if (call.shape.count == 0) return team.status();
    TRUESUM_TRY(Enqueue(*handle, call));
    handle->skipped = 0;
    return {};
  });
}

truesum_status RunBf16(truesum_team* handle, truesum_collective collective, const void* send,
                       void* recv, size_t count, truesum_op op, void* stream) {
  const truesum_call call = {sizeof call, collective, TRUESUM_BF16, op, 0,       send,
                             recv,        count,      nullptr,      1,  nullptr, 0};
  return RunCall(handle, &call, stream);
}

}  // namespace
}  // namespace truesum

using truesum::Collective;
using truesum::Guarded;
using truesum::InvalidArgument;
using truesum::NotNull;
using truesum::OnTeam;
using truesum::Status;
using truesum::Team;

truesum_status truesum_team_create(int rank, int size, int device, truesum_allgather_fn allgather,
                                   void* context, const truesum_options* options,
                                   truesum_team** team) {
  return Guarded(
      [&] { return truesum::Create(rank, size, device, allgather, context, options, team); });
}

truesum_status truesum_all_reduce(truesum_team* team, const void* send, void* recv, size_t count,
                                  truesum_op op, void* stream) {
  return truesum::RunBf16(team, TRUESUM_ALL_REDUCE, send, recv, count, op, stream);
}

truesum_status truesum_reduce_scatter(truesum_team* team, const void* send, void* recv,
                                      size_t recv_count, truesum_op op, void* stream) {
  return truesum::RunBf16(team, TRUESUM_REDUCE_SCATTER, send, recv, recv_count, op, stream);
}

truesum_status truesum_run(truesum_team* team, const truesum_call* call, void* stream) {
  return truesum::RunCall(team, call, stream);
}

truesum_status truesum_team_status(truesum_team* team) {
  return OnTeam(team, [](Team& own) { return own.StatusWithPeers(); });
}

truesum_status truesum_team_abort(truesum_team* team) {
  return OnTeam(team, [](Team& own) {
    own.Abort();
    return Status{};
  });
}

truesum_status truesum_team_destroy(truesum_team* team) {
  // A forked child must not free what its parent holds on the GPU.
  if (team != nullptr && !team->team.failure().in_forked_child()) delete team;
  return TRUESUM_SUCCESS;
}

truesum_status truesum_buffer_alloc(truesum_team* team, size_t bytes, void** buffer) {
  return OnTeam(team, [&](Team& own) -> Status {
    // A bad argument is told to the other ranks, which would otherwise wait for this one.
    Status arguments = NotNull(buffer, "buffer");
    if (arguments.ok()) *buffer = nullptr;
    if (bytes == 0 || bytes >> truesum::kSignatureBits != 0) {
      arguments = InvalidArgument("a buffer cannot have {} bytes", bytes);
    }
    return team->buffers.Allocate(own, bytes, arguments, buffer);
  });
}

truesum_status truesum_buffer_free(truesum_team* team, void* buffer) {
  return OnTeam(team, [&](Team& own) -> Status {
    if (buffer == nullptr) return {};
    if (own.failure().in_forked_child()) return own.status();
    own.AwaitCalls();
    if (team->buffers.Remove(buffer)) return {};
    return InvalidArgument("{} is not a buffer of this team", buffer);
  });
}

truesum_status truesum_team_algorithm(truesum_team* team, truesum_collective collective,
                                      size_t count, const char** name) {
  return OnTeam(team, [&](Team& own) -> Status {
    TRUESUM_TRY(NotNull(name, "name"));
    TRUESUM_TRY(truesum::Known(collective, std::size(truesum::kCollectiveNames), "collective"));
    const auto plausible =
        static_cast<int64_t>(std::min(count, size_t{1} << truesum::kSignatureBits));
    const truesum::Shape shape = {static_cast<Collective>(collective), own.size(), plausible};
    const truesum::Call call = {shape,  truesum::Type::kBf16, truesum::Op::kSum, nullptr, nullptr,
                                nullptr};
    *name = Name(own.executor().plan().Choose(call, false).algorithm);
    return {};
  });
}

truesum_status truesum_counter(const char* name, uint64_t* value) {
  return Guarded([&]() -> Status {
    TRUESUM_TRY(NotNull(name, "name"));
    TRUESUM_TRY(NotNull(value, "value"));
    return truesum::ReadCounter(name, value);
  });
}

truesum_status truesum_check_settings(const char* const* settings, const char** resolved) {
  return Guarded([&]() -> Status {
    constexpr const char* kFormats[] = {"off", "text", "json"};
    const truesum::Settings read = truesum::PeekAtSettings(settings);
    TRUESUM_TRY(read.error);
    thread_local char text[256];
    std::string invariant = std::to_string(read.invariant);
    if (read.invariant <= 1) invariant = read.invariant == 1 ? "on" : "off";
    truesum::CopyText(fmt::format("TRUESUM_MODE={}\nTRUESUM_TYPES={}\nTRUESUM_SUMMARY={}\n"
                                  "TRUESUM_INVARIANT={}\n",
                                  Name(read.shared.mode), truesum::Names(read.shared.types),
                                  kFormats[static_cast<int>(read.summary)], invariant),
                      text);
    if (resolved != nullptr) *resolved = text;
    return {};
  });
}

const char* truesum_support_table() {
  const char* text = "";
  Guarded([&] {
    static const auto* table = new std::string(truesum::SupportTable());
    text = table->c_str();
    return Status{};
  });
  return text;
}

const char* truesum_last_route() {
  thread_local char text[1024];
  Guarded([] {
    truesum::CopyText(truesum::LastRoute(), text);
    return Status{};
  });
  return text;
}

const char* truesum_last_error() { return truesum::last_error; }

const char* truesum_version() { return TRUESUM_VERSION; }
