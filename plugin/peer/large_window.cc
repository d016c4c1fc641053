#include "plugin/peer/large_window.h"

#include "plugin/base/log.h"

namespace truesum {

Status FillWindow(Device& device, char* window, size_t bytes) {
  TRUESUM_TRY(device.Fill(window, kEmptyAtomicSlot, bytes));
  return device.AwaitOwnStream(nullptr);
}

SharedMemory::Request LargeWindow::Describe() {
  SharedMemory::Request request = {team_.device(), plan_.layout.large_window.bytes};
  if (plan_.adds_atomically()) {
    request.fill = [this](char* window) {
      return FillWindow(team_.device(), window, plan_.layout.large_window.bytes);
    };
  }
  return request;
}

Status LargeWindow::Open() {
  // On a GPU that is nearly full, the program needs what is left more than truesum does.
  constexpr size_t kFreeBytesToGrow = size_t{512} << 20;
  if (plan_.layout.large_window.bytes == 0) return {};
  SharedMemory::Request request = Describe();
  if (team_.device().FreeBytes() < kFreeBytesToGrow) {
    request.own = {kOutOfGpuMemory,
                   fmt::format("its GPU has less than {} MiB free", kFreeBytesToGrow >> 20)};
  }
  Status outcome;
  TRUESUM_TRY(memory_.Share(team_, request, &outcome));
  open_ = outcome.ok();
  if (!outcome.ok())
    Log(LogLevel::kInfo, team_.rank(), "long calls keep the small window: " + outcome.message);
  return {};
}

Status LargeWindow::Resume(Status* outcome) {
  return open_ && !memory_.held() ? memory_.Share(team_, Describe(), outcome) : Status{};
}

}  // namespace truesum
