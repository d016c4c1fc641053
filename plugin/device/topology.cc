#include "plugin/device/topology.h"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <fstream>

#include "plugin/base/variables.h"

namespace truesum {
namespace {

// NVML comes with the driver, but its header does not come with every toolkit. Each function gives
// 0 for success.
struct NvmlPciInfo {
  char short_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char id[32];
};
template <class... Arguments>
bool CallNvml(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

void FindNvlinks(void* nvml, const std::string& devices, const char* bus_id,
                 GpuTopology* topology) {
  constexpr int kEndIsGpu = 0;
  void* gpu = nullptr;
  topology->knows_nvlinks = CallNvml(nvml, "nvmlDeviceGetHandleByPciBusId_v2", bus_id, &gpu);
  for (unsigned link = 0; link < kMostNvlinks && topology->knows_nvlinks; ++link) {
    int active = 0;
    if (!CallNvml(nvml, "nvmlDeviceGetNvLinkState", gpu, link, &active) || active == 0) continue;
    // A virtual machine may not see what lies at the other end, which NCCL then takes for a switch.
    int end = -1;
    NvmlPciInfo place = {};
    const bool to_gpu = CallNvml(nvml, "nvmlDeviceGetNvLinkRemoteDeviceType", gpu, link, &end) &&
                        end == kEndIsGpu &&
                        CallNvml(nvml, "nvmlDeviceGetNvLinkRemotePciInfo_v2", gpu, link, &place);
    const std::string other =
        fmt::format("{:04x}:{:02x}:{:02x}.0", place.domain, place.bus, place.device);
    if (to_gpu && access((devices + other).c_str(), F_OK) == 0) {
      CopyText(other, topology->nvlink_ends[link]);
    } else {
      topology->on_nvswitch = true;
    }
  }
}

}  // namespace

GpuTopology TopologyOfGpu(std::string bus_id, const std::string& sysfs, const char* nvml_library) {
  GpuTopology topology = {};
  bus_id = Lower(bus_id);
  const std::string devices = sysfs + "/bus/pci/devices/";
  const std::string entry = devices + bus_id;
  char resolved[PATH_MAX] = {};
  std::string path = realpath(entry.c_str(), resolved) != nullptr ? resolved : "";
  const size_t bridge = path.find("/pci", path.rfind("/devices/"));
  path = bridge == std::string::npos ? bus_id : path.substr(bridge + 1);
  CopyText(path.size() < sizeof topology.pci_path ? path : bus_id, topology.pci_path);
  std::ifstream(entry + "/numa_node") >> topology.numa_node;
  topology.amd_cpu = __builtin_cpu_is("amd") != 0;

  // The library stays loaded, as NCCL keeps it. Its start and end are counted.
  void* nvml = dlopen(nvml_library, RTLD_LAZY);
  if (nvml != nullptr && CallNvml(nvml, "nvmlInit_v2")) {
    FindNvlinks(nvml, devices, bus_id.c_str(), &topology);
    CallNvml(nvml, "nvmlShutdown");
  }
  return topology;
}

}  // namespace truesum
