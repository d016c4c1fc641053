// Asks NVML where a GPU's NVLinks lead. The questions are those of NCCL's src/graph/xml.cc.

#ifndef TRUESUM_PLUGIN_DEVICE_NVLINKS_H_
#define TRUESUM_PLUGIN_DEVICE_NVLINKS_H_

#include <string>

#include "plugin/plan/links.h"

namespace truesum {

// Records the links that NVML shows, and sets `knows_nvlinks` only if it answered for all of them.
// `devices` is the folder of PCI devices in sysfs, with its last slash.
void FindNvlinks(const char* nvml_library, const std::string& devices, const std::string& bus_id,
                 GpuTopology* topology);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_NVLINKS_H_
