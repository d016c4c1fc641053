// An NVML with two GPUs: one on an NVSwitch, and one whose link 1 is a bridge to bus 0x8b.

#include <string_view>

namespace {
char switched, bridged;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** gpu) {
  const std::string_view name = bus_id;
  *gpu = name == "0000:10:00.0" ? &switched : &bridged;
  return *gpu == &switched || name == "0000:8a:00.0" ? 0 : 6;
}

int nvmlDeviceGetNvLinkState(void* /*gpu*/, unsigned link, int* active) {
  *active = link == 1 ? 1 : 0;
  return link < 4 ? 0 : 2;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void* gpu, unsigned /*link*/, int* end) {
  *end = gpu == &switched ? 2 : 0;
  return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void* /*gpu*/, unsigned /*link*/, unsigned* words) {
  words[5] = 0x8b;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
