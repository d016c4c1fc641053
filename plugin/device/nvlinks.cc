#include "plugin/device/nvlinks.h"

#include <dlfcn.h>

#include <cstdint>
#include <fstream>

#include "plugin/base/format.h"

namespace truesum {
namespace {

// NVML comes with the driver, but its header does not come with every toolkit.
constexpr int kNvmlSuccess = 0;
constexpr int kNvmlInvalidArgument = 2;
constexpr int kNvmlNotSupported = 3;
constexpr int kNvmlFunctionNotFound = 13;

struct NvmlPciInfo {
  char short_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char id[32];
};

struct NvmlField {
  unsigned id, scope;
  int64_t timestamp, latency;
  int type, result;
  unsigned value, rest_of_value;
};

template <class... Arguments>
int CallNvml(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : kNvmlFunctionNotFound;
}

class NvmlGpu {
 public:
  explicit NvmlGpu(void* library) : library_(library) {}

  bool Open(const std::string& bus_id) {
    int minor = 0;
    return CallNvml(library_, "nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &handle_) ==
               kNvmlSuccess &&
           Ask("nvmlDeviceGetCudaComputeCapability", &major_, &minor) == kNvmlSuccess;
  }

  // Returns whether NVML told all about the link.
  bool RecordLink(unsigned link, const std::string& devices, GpuTopology* topology) const {
    unsigned state = 0;
    const int result = AskState(link, &state);
    // These two say that the GPU has no such link.
    if (result == kNvmlInvalidArgument || result == kNvmlNotSupported) return true;
    if (result != kNvmlSuccess || state > kLinkUp) return false;
    return state != kLinkUp || RecordFarEnd(link, devices, topology);
  }

 private:
  static constexpr unsigned kLinkUp = 1;

  template <class... Arguments>
  int Ask(const char* name, Arguments... arguments) const {
    return CallNvml(library_, name, handle_, arguments...);
  }

  // The first question also brings the link up.
  int AskState(unsigned link, unsigned* state) const {
    constexpr int kCarriesPeerAccess = 0;
    constexpr unsigned kFieldOfState = 165;  // NVML_FI_DEV_NVLINK_GET_STATE
    unsigned capable = 0;
    int result = Ask("nvmlDeviceGetNvLinkCapability", link, kCarriesPeerAccess, &capable);
    if (result != kNvmlSuccess || capable == 0) return result;
    if (major_ < 9) return Ask("nvmlDeviceGetNvLinkState", link, state);
    NvmlField field = {};
    field.id = kFieldOfState;
    field.scope = link;
    result = Ask("nvmlDeviceGetFieldValues", 1, &field);
    *state = field.value;
    return result != kNvmlSuccess ? result : field.result;
  }

  bool RecordFarEnd(unsigned link, const std::string& devices, GpuTopology* topology) const {
    constexpr int kEndIsGpu = 0;
    constexpr unsigned kSwitchClass = 0x068000;
    constexpr unsigned kDisplayClasses = 0x03;
    NvmlPciInfo place = {};
    if (Ask("nvmlDeviceGetNvLinkRemotePciInfo_v2", link, &place) != kNvmlSuccess) return false;
    const std::string end =
        fmt::format("{:04x}:{:02x}:{:02x}.0", place.domain, place.bus, place.device);
    if (unsigned kind = 0; std::ifstream(devices + end + "/class") >> std::hex >> kind) {
      if (kind >> 16 == kDisplayClasses) CopyText(end, topology->nvlink_ends[link]);
      topology->on_nvswitch |= kind == kSwitchClass;
      return true;
    }
    // NCCL takes an end that this machine cannot see for a switch. But a virtual machine may also
    // give a bridged GPU another address.
    int type = -1;
    if (Ask("nvmlDeviceGetNvLinkRemoteDeviceType", link, &type) == kNvmlSuccess &&
        type == kEndIsGpu)
      return false;
    topology->on_nvswitch = true;
    return true;
  }

  void* const library_;
  void* handle_ = nullptr;
  int major_ = 0;
};

}  // namespace

void FindNvlinks(const char* nvml_library, const std::string& devices, const std::string& bus_id,
                 GpuTopology* topology) {
  // The library stays loaded, as NCCL keeps it. Its start and end are counted.
  void* library = dlopen(nvml_library, RTLD_LAZY);
  if (library == nullptr || CallNvml(library, "nvmlInit_v2") != kNvmlSuccess) return;
  if (NvmlGpu gpu(library); gpu.Open(bus_id)) {
    topology->knows_nvlinks = true;
    for (unsigned link = 0; link < kMostNvlinks; ++link)
      topology->knows_nvlinks &= gpu.RecordLink(link, devices, topology);
  }
  CallNvml(library, "nvmlShutdown");
}

}  // namespace truesum
