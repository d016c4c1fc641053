#include "plugin/nccl/comm/communicator.h"

#include <unistd.h>

#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {

template <class Work>
Status Communicator::Exclusively(const Work& work) {
  if (team_.failure().in_forked_child()) return team_.status();
  const std::lock_guard lock(work_);
  return stopped() ? Stopped() : Catching(work);
}

Status Communicator::CheckReady() {
  AwaitIdle();
  if (stopped()) return Stopped();
  const ncclResult_t state = busy() ? ncclInProgress : StateOf(nccl_, handle_);
  if (state == ncclInProgress) {
    return {TRUESUM_INVALID_ARGUMENT, "the communicator's previous operation is still in progress"};
  }
  TRUESUM_TRY(FromResult(nccl_, state, "the communicator has failed"));
  if (life_ == Life::kSuspended)
    return WithResult(ncclInvalidUsage, "the communicator is suspended");
  return set_up_.stage() != Stage::kUnopened ? Status{}
                                             : Exclusively([&] { return set_up_.Open(); });
}

void Communicator::Withdraw() {
  const std::lock_guard lock(work_);
  set_up_.rendezvous().Withdraw();
}

void Communicator::Meet(const std::function<void(Rendezvous&)>& follow_parent) {
  static_cast<void>(team_.failure().Set(Exclusively([&]() -> Status {
    TRUESUM_TRY(set_up_.Open());
    if (follow_parent) follow_parent(set_up_.rendezvous());
    TRUESUM_TRY(set_up_.Meet());
    if (set_up_.rendezvous().has_met()) family_.AdoptKey(team_.membership().id());
    return {};
  })));
  Withdraw();
}

Status Communicator::CompleteSetUp(const Call* first_sum) {
  TRUESUM_TRY(team_.status());
  return team_.failure().Set(Exclusively([&] {
    std::optional<Call> sum;
    if (first_sum != nullptr && open_call_) {
      sum = *first_sum;
      sum->stream = open_call_->main;
    }
    return set_up_.Complete(sum);
  }));
}

Status Communicator::OwnFailure() {
  return Computes(team_.settings().shared.mode) && !stopped() ? team_.status() : Status{};
}

bool Communicator::runs_at_once() {
  const std::lock_guard lock(work_);
  if (stopped() || set_up_.stage() != Stage::kRouted) return false;
  // On the host, a sum is computed by the thread that calls.
  return !team_.executor().plan().on_network() && (team_.device().facts().gpu || config_.blocking);
}

Status Communicator::Begin(const StreamSet& streams) {
  if (team_.settings().shared.mode == Mode::kOff || busy()) return {};
  if (set_up_.stage() == Stage::kUnopened) TRUESUM_TRY(CheckReady());
  if (set_up_.stage() >= Stage::kDeclined || !team_.device_status().ok()) return {};
  return Exclusively([&]() -> Status {
    EndOpenCall();
    const Device::Scope scope(team_.device());
    TRUESUM_TRY(team_.device().Begin(streams));
    open_call_ = streams;
    return {};
  });
}

void Communicator::EndOpenCall() {
  if (!open_call_) return;
  Device& device = team_.device();
  const Device::Scope scope(device);
  Status status = device.Join(open_call_->main);
  KeepFirst(&status, device.End(*open_call_));
  // An error that has spoilt a capture is the program's to see, and nothing of that graph will run.
  if (!status.ok() && !device.IsCapturing(open_call_->main))
    static_cast<void>(team_.failure().Set(status));
  open_call_.reset();
  // This comes last, since a thread that sees it goes on without the lock.
  ends_later_.store(false, std::memory_order_release);
}

void Communicator::End(bool nccl_in_progress) {
  if (team_.failure().in_forked_child()) return;
  const std::lock_guard lock(work_);
  if (nccl_in_progress) {
    ends_later_ = open_call_.has_value();
  } else {
    EndOpenCall();
  }
}

void Communicator::Settle() {
  if (!ends_later_ && !windows_.unsettled()) return;
  const std::lock_guard lock(work_);
  // The program may have made another call since the caller found NCCL done.
  if (life_ == Life::kFreed || StateOf(nccl_, handle_) == ncclInProgress) return;
  windows_.Settle();
  if (ends_later_) EndOpenCall();
}

Status Communicator::CheckRouted() {
  if (set_up_.stage() == Stage::kRouted && open_call_) return {};
  if (set_up_.stage() == Stage::kRefusing) return team_.failure().Set(set_up_.reason());
  TRUESUM_TRY(team_.status());
  return set_up_.reason().ok() ? Stopped() : set_up_.reason();
}

Status Communicator::Run(std::vector<Call>& calls, bool beside) {
  return Exclusively([&]() -> Status {
    TRUESUM_TRY(CheckRouted());
    const Plan& plan = team_.executor().plan();
    if (!plan.on_network() && !plan.layout.board) windows_.Map(nccl_, team_.size());
    Device& device = team_.device();
    const Device::Scope scope(device);
    const auto run = [&](void* stream) { return team_.Run(calls, stream); };
    return beside ? device.Fork(open_call_->main, run) : run(open_call_->main);
  });
}

bool Communicator::ForkAhead() {
  const std::lock_guard lock(work_);
  if (!open_call_ || !team_.device().facts().gpu) return false;
  Device& device = team_.device();
  const Device::Scope scope(device);
  return !device.IsCapturing(open_call_->main) &&
         device.Fork(open_call_->main, [](void*) { return Status{}; }).ok();
}

Status Communicator::AsOneGraph(void* stream, const Enqueue& work) {
  std::unique_lock lock(work_);
  const std::shared_ptr<Device> device = team_.shared_device();
  lock.unlock();
  return device != nullptr ? device->AsOneGraph(stream, work) : Stopped();
}

bool Communicator::IsCapturing(void* stream) {
  const std::lock_guard lock(work_);
  if (!team_.has_device()) return false;
  const Device::Scope scope(team_.device());
  return team_.device().IsCapturing(stream);
}

bool Communicator::NoteTransfer(void* stream) {
  if (!takes_sums() || team_.failure().in_forked_child()) return false;
  const std::lock_guard lock(work_);
  if (!open_call_) return false;
  const Device::Scope scope(team_.device());
  return team_.device().NoteTransfer(stream);
}

Status Communicator::KeepInput(const Call& call) {
  return Exclusively(
      [&] { return open_call_ ? audit_.KeepInput(call, open_call_->main) : Status{}; });
}

Status Communicator::Compare(const Call& call) {
  return Exclusively([&]() -> Status {
    TRUESUM_TRY(CheckRouted());
    return audit_.Compare(call, open_call_->main);
  });
}

HeldMemory Communicator::held_memory() {
  HeldMemory held = team_.held_memory();
  held.persistent += audit_.held_bytes();
  return held;
}

bool Communicator::WaitAMoment() {
  {
    const std::lock_guard lock(work_);
    if (life_ == Life::kFreed || StateOf(nccl_, handle_) == ncclInProgress) return false;
  }
  usleep(20);
  return true;
}

Status Communicator::AwaitNccl() {
  for (;; usleep(20)) {
    const std::lock_guard lock(work_);
    if (life_ == Life::kFreed) return Stopped();
    const ncclResult_t state = StateOf(nccl_, handle_);
    if (state != ncclInProgress) return FromResult(nccl_, state, "NCCL");
  }
}

void Communicator::Suspend() {
  Move(Life::kRunning, Life::kSuspended);
  static_cast<void>(Exclusively([&]() -> Status {
    if (!team_.has_executor()) return {};
    const Device::Scope scope(team_.device(), true);
    team_.executor().Suspend();
    return {};
  }));
}

void Communicator::RestoreScratch() {
  static_cast<void>(team_.failure().Set(Exclusively([&]() -> Status {
    if (!team_.has_executor()) return {};
    const Device::Scope scope(team_.device(), true);
    return team_.executor().Resume();
  })));
}

void Communicator::Stop(Life life) {
  if (life_ < life) life_ = life;
  if (team_.failure().in_forked_child()) return;
  team_.Abort(/*revoked=*/life == Life::kStopped);
  for (const CommunicatorPtr& child : family_.unfinished()) child->Stop(Life::kStopped);
  // A thread inside a blocking call of NCCL's leaves only when NCCL is aborted, so this is bounded.
  for (int waited_ms = 0; waited_ms < 300; ++waited_ms, usleep(1000)) {
    const std::unique_lock lock(work_, std::try_to_lock);
    if (lock.owns_lock() && !busy()) return;
  }
}

void Communicator::Interrupt() {
  // A call that all ranks have made gets a moment to end.
  for (int waited_ms = 0; waited_ms < 50; ++waited_ms, usleep(1000)) {
    const std::unique_lock lock(work_, std::try_to_lock);
    if (lock.owns_lock() && !busy() && family_.unfinished().empty() && team_.idle()) return;
  }
  Stop(Life::kStopped);
}

void Communicator::Release() {
  life_ = Life::kFreed;
  if (team_.failure().in_forked_child()) return;
  while (busy()) usleep(50);
  const std::lock_guard lock(work_);
  EndOpenCall();  // Closing the team waits only for calls that have ended.
  team_.Close();
  set_up_.Close();
  audit_.Close();
}

}  // namespace truesum::nccl
