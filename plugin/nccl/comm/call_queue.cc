#include "plugin/nccl/comm/call_queue.h"

namespace truesum::nccl {

Status CallQueue::Begin(const StreamSet& streams) {
  if (team_.settings().shared.mode == Mode::kOff || lifecycle_.busy()) return {};
  if (set_up_.stage() == Stage::kUnopened) TRUESUM_TRY(set_up_.CheckReady());
  if (set_up_.stage() >= Stage::kDeclined || !team_.device_status().ok()) return {};
  return lifecycle_.Exclusively([&]() -> Status {
    EndOpenCall();
    const Device::Scope scope(team_.device());
    TRUESUM_TRY(team_.device().Begin(streams));
    open_call_ = streams;
    return {};
  });
}

void CallQueue::EndOpenCall() {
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

void CallQueue::End(bool nccl_in_progress) {
  if (team_.failure().in_forked_child()) return;
  const std::lock_guard lock(lifecycle_.mutex());
  // A group may be in progress on its other communicators alone, and nobody would poll this one.
  if (nccl_in_progress && !lifecycle_.NcclIsDone()) {
    ends_later_ = open_call_.has_value();
  } else {
    EndOpenCall();
  }
}

void CallQueue::Settle() {
  if (!ends_later_ && !windows_.unsettled()) return;
  const std::lock_guard lock(lifecycle_.mutex());
  // The program may have made another call since the caller found NCCL done.
  if (!lifecycle_.NcclIsDone()) return;
  windows_.Settle();
  if (ends_later_) EndOpenCall();
}

Status CallQueue::WhyNoSums() {
  if (set_up_.stage() == Stage::kRefusing) return team_.failure().Set(set_up_.reason());
  TRUESUM_TRY(team_.status());
  return set_up_.reason().ok() ? Stopped() : set_up_.reason();
}

Status CallQueue::Run(std::vector<Call>& sums, bool beside) {
  return lifecycle_.Exclusively([&]() -> Status {
    if (!open_call_ || set_up_.stage() != Stage::kRouted) return WhyNoSums();
    const Plan& plan = team_.executor().plan();
    if (!plan.on_network() && !plan.layout.in_host_memory) windows_.Map(nccl_, team_.size());
    Device& device = team_.device();
    const Device::Scope scope(device);
    const auto run = [&](void* stream) { return team_.Run(sums, stream); };
    return beside ? device.Fork(open_call_->main, run) : run(open_call_->main);
  });
}

Status CallQueue::OnStream(const Enqueue& work) {
  return lifecycle_.Exclusively(
      [&] { return open_call_ && set_up_.takes_sums() ? work(open_call_->main) : WhyNoSums(); });
}

bool CallQueue::Fork() {
  const std::lock_guard lock(lifecycle_.mutex());
  if (!open_call_ || !team_.device().facts().gpu) return false;
  Device& device = team_.device();
  const Device::Scope scope(device);
  return device.Fork(open_call_->main, [](void*) { return Status{}; }).ok();
}

bool CallQueue::NoteTransfer() {
  if (!set_up_.takes_sums() || team_.failure().in_forked_child()) return false;
  const std::lock_guard lock(lifecycle_.mutex());
  if (!open_call_) return false;
  const Device::Scope scope(team_.device());
  return team_.device().NoteTransfer(open_call_->main);
}

bool CallQueue::IsCapturing(void* stream) {
  const std::lock_guard lock(lifecycle_.mutex());
  if (!team_.has_device()) return false;
  const Device::Scope scope(team_.device());
  return team_.device().IsCapturing(stream);
}

std::shared_ptr<Device> CallQueue::SharedDevice() {
  const std::lock_guard lock(lifecycle_.mutex());
  return team_.shared_device();
}

Status CallQueue::AsOneGraph(void* stream, const Enqueue& work) {
  const std::shared_ptr<Device> device = SharedDevice();
  return device != nullptr ? device->AsOneGraph(stream, work) : Stopped();
}

void CallQueue::OnDevice(const std::function<void()>& work) {
  const std::shared_ptr<Device> device = SharedDevice();
  if (device == nullptr) return work();
  const Device::Scope scope(*device);
  work();
}

}  // namespace truesum::nccl
