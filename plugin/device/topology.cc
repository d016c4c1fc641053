#include "plugin/device/topology.h"

#include <climits>
#include <cstdlib>
#include <fstream>

#include "plugin/base/variables.h"
#include "plugin/device/nvlinks.h"

namespace truesum {
namespace {

bool HasAmdProcessor() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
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
  topology.amd_cpu = HasAmdProcessor();
  FindNvlinks(nvml_library, devices, bus_id, &topology);
  return topology;
}

}  // namespace truesum
