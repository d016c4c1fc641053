#include "plugin/team/team.h"

#include <nvtx3/nvToolsExt.h>

#include <cstring>

#include "plugin/base/log.h"
#include "plugin/base/poll.h"
#include "plugin/report/counters.h"
#include "plugin/report/reporter.h"

namespace truesum {
namespace {

// Shows the calls in a profiler's timeline.
class NvtxRange {
 public:
  explicit NvtxRange(const Call& call) {
    char name[32] = "truesum ";
    nvtxRangePushA(strncat(name, Name(call.shape.collective), sizeof name - sizeof "truesum "));
  }
  ~NvtxRange() { nvtxRangePop(); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

void Count(int rank, const Call& call, const Choice& choice) {
  counters.taken[static_cast<int>(call.type)][static_cast<int>(call.shape.collective)].Add(
      call.input_bytes());
  counters.algorithms[static_cast<int>(choice.algorithm)].Add(call.input_bytes());
  counters.tiers[static_cast<int>(choice.tier)].Add(call.input_bytes());
  if (!Logs(LogLevel::kTrace)) return;
  Log(LogLevel::kTrace, rank,
      fmt::format("{} {} {}, count {}: {}", Name(call.type), Name(call.shape.collective),
                  Name(call.op), call.shape.count, Name(choice.algorithm)));
}

}  // namespace

Team::Team(Settings settings, Team* whole, std::vector<int> names)
    : settings_(std::move(settings)),
      names_(std::move(names)),
      failure_(whole != nullptr ? whole->failure_ : own_failure_),
      bootstrap_(std::make_shared<UnixBootstrap>(settings_, failure_)) {
  // NVTX's own lazy start races when ranks are threads.
  static std::once_flag nvtx_started;
  std::call_once(nvtx_started, nvtxInitialize, nullptr);
  LogWarnings(settings_, -1);
  NoteTeamCreated();
}

void Team::Open(int rank, int size, int ordinal, bool use_gpu) {
  NoteRank(rank, size, ordinal);
  std::unique_ptr<Device> device = ordinal < 0 || !use_gpu ? OpenHost() : nullptr;
  if (device == nullptr)
    device_status_ = Catching([&] { return OpenGpu(ordinal, settings_, &device); });
  const std::lock_guard lock(mutex_);
  rank_ = rank;
  size_ = size;
  ordinal_ = ordinal;
  device_ = std::move(device);
}

Status Team::Join(const Allgather& allgather, const Status& own, Status* outcome) {
  const Member self = DescribeSelf(settings_, has_device() ? device_->facts() : DeviceFacts{},
                                   own.ok() ? device_status_ : own);
  return membership_.Gather(rank_, size_, self, allgather, outcome);
}

void Team::SetExecutor(std::unique_ptr<Executor> executor) {
  const std::lock_guard lock(mutex_);
  executor_.swap(executor);
}

Status Team::Run(std::vector<Call>& calls, void* stream, bool internal) {
  TRUESUM_TRY(status());
  const NvtxRange range(calls[0]);
  for (Call& call : calls) {
    call.stream = stream;
    if (call.launch_event != nullptr) TRUESUM_TRY(device_->Record(call.launch_event, stream));
  }
  has_run_.store(true, std::memory_order_relaxed);
  choices_.clear();
  TRUESUM_TRY(executor_->Run(calls, &choices_));
  // On the host the calls have ended by now, so their result is known.
  if (!device_->facts().gpu) TRUESUM_TRY(status());
  if (internal) return {};
  for (size_t i = 0; i < calls.size(); ++i) Count(rank_, calls[i], choices_[i]);
  NoteActivity();
  return {};
}

void Team::Close() {
  if (failure_.in_forked_child()) {
    // Their threads and GPU resources belong to the parent, so the child can only abandon them.
    [[maybe_unused]] const void* abandoned[] = {
        executor_.release(), new std::shared_ptr<UnixBootstrap>(std::move(bootstrap_)),
        new std::shared_ptr<Device>(std::move(device_))};
    return;
  }
  AwaitCalls();
  if (has_device()) {
    const Device::Scope scope(*device_, true);
    SetExecutor(nullptr);
  }
  if (bootstrap_ != nullptr) NoteTeamClosed();
  const std::lock_guard lock(mutex_);
  bootstrap_.reset();
  device_.reset();
}

Status Team::status() {
  if (failure_.in_forked_child()) return failure_.Get();
  const std::lock_guard lock(mutex_);
  if (executor_ != nullptr) executor_->Poll();
  return failure_.Get();
}

Status Team::StatusWithPeers() {
  TRUESUM_TRY(status());
  const std::shared_ptr<UnixBootstrap> bootstrap = shared_bootstrap();
  for (int peer = 0; bootstrap != nullptr && peer < size_; ++peer) {
    const auto departure = peer != rank_ ? bootstrap->DepartureOf(peer) : std::nullopt;
    if (departure && departure->stopped) return failure_.Set(departure->AsFailure());
  }
  return {};
}

void Team::Abort(bool revoked) {
  static_cast<void>(status());  // An earlier cause is the better one.
  const std::lock_guard lock(mutex_);
  revoked_ = revoked;
  static_cast<void>(failure_.Set({TRUESUM_ABORTED, fmt::format("rank {} was aborted", rank_)}));
}

bool Team::CallsDone() {
  if (!has_run_ || failure_.in_forked_child()) return true;
  const std::lock_guard lock(mutex_);
  if (!has_device()) return true;
  const Device::Scope scope(*device_, true);
  return device_->CallsDone();
}

bool Team::idle() {
  if (!CallsDone()) return false;
  const std::lock_guard lock(mutex_);
  return !has_run_ || !has_device() || !device_->has_unseen_replays();
}

HeldMemory Team::held_memory() {
  const std::lock_guard lock(mutex_);
  return executor_ != nullptr ? executor_->held_memory() : HeldMemory{};
}

std::shared_ptr<UnixBootstrap> Team::shared_bootstrap() {
  const std::lock_guard lock(mutex_);
  return bootstrap_;
}

void Team::AwaitCalls() {
  PollUntil([this] { return CallsDone(); });
  if (!has_run_ || failure_.in_forked_child()) return;
  std::unique_lock lock(mutex_);
  if (!has_device() || !device_->has_unseen_replays()) return;
  const std::shared_ptr<Device> device = device_;
  lock.unlock();
  const Device::Scope scope(*device, true);
  device->Synchronize();
}

}  // namespace truesum
