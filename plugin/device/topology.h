// Finds a GPU's place in the machine's topology, from the kernel's view of PCIe and the driver's
// view of NVLink.

#ifndef TRUESUM_PLUGIN_DEVICE_TOPOLOGY_H_
#define TRUESUM_PLUGIN_DEVICE_TOPOLOGY_H_

#include <string>

#include "plugin/plan/links.h"

namespace truesum {

// `bus_id` is as CUDA gives it. Whatever cannot be learnt stays empty.
GpuTopology TopologyOfGpu(std::string bus_id, const std::string& sysfs = "/sys",
                          const char* nvml_library = "libnvidia-ml.so.1");

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_TOPOLOGY_H_
