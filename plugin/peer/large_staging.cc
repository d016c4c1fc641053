#include "plugin/peer/large_staging.h"

#include "plugin/base/log.h"

namespace truesum {

Status FillStaging(Device& device, char* buffer, size_t bytes) {
  TRUESUM_TRY(device.Fill(buffer, kEmptyAtomicSlot, bytes));
  return device.AwaitOwnStream(nullptr);
}

SharedMemory::Request LargeStaging::Describe() {
  SharedMemory::Request request = {team_.device(), plan_.layout.large_staging.bytes};
  if (plan_.adds_atomically()) {
    request.fill = [this](char* buffer) {
      return FillStaging(team_.device(), buffer, plan_.layout.large_staging.bytes);
    };
  }
  return request;
}

Status LargeStaging::Open() {
  // On a GPU that is nearly full, the program needs what is left more than truesum does.
  constexpr size_t kFreeBytesToGrow = size_t{512} << 20;
  if (plan_.layout.large_staging.bytes == 0) return {};
  SharedMemory::Request request = Describe();
  if (team_.device().FreeBytes() < kFreeBytesToGrow) {
    request.own = {kOutOfGpuMemory,
                   fmt::format("its GPU has less than {} MiB free", kFreeBytesToGrow >> 20)};
  }
  Status outcome;
  TRUESUM_TRY(memory_.Share(team_, request, &outcome));
  open_ = outcome.ok();
  if (!outcome.ok())
    Log(LogLevel::kInfo, team_.rank(),
        "long calls keep the small staging buffer: " + outcome.message);
  return {};
}

Status LargeStaging::Resume(Status* outcome) {
  return open_ && !memory_.held() ? memory_.Share(team_, Describe(), outcome) : Status{};
}

}  // namespace truesum
