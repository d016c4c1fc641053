#include "plugin/device/device.h"

#include "plugin/report/counters.h"

namespace truesum {

size_t ScratchBytes(const Device& device, size_t bytes) {
  constexpr int64_t kGpuPageBytes = 2 << 20;
  return device.facts().gpu ? RoundUp(static_cast<int64_t>(bytes), kGpuPageBytes) : bytes;
}

Status AllocateScratch(Device& device, size_t bytes, Memory* memory, Descriptor* handle,
                       Memory* addresses) {
  bytes = ScratchBytes(device, bytes);
  Memory held;
  TRUESUM_TRY(device.Allocate(bytes, &held, handle, addresses));
  counters.scratch.Add(bytes);
  *memory = Memory(held.get(), [held, bytes](char*) { counters.scratch.bytes -= bytes; });
  return {};
}

}  // namespace truesum
