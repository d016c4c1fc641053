#include "plugin/device/topology.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace truesum::test {
namespace {

constexpr char kNvml[] = "tests/plugin/libfake_nvml.so";

TEST(GpuTopologies, ComeFromSysfsAndNvml) {
  const std::string sysfs = testing::TempDir() + "sys";
  const std::string ports = "pci0000:80/0000:80:01.0/0000:81:00.0/0000:82:08.0/0000:8a:00.0";
  std::filesystem::remove_all(sysfs);
  std::filesystem::create_directories(sysfs + "/devices/" + ports);
  std::filesystem::create_directories(sysfs + "/bus/pci/devices");
  std::filesystem::create_symlink("../../../devices/" + ports,
                                  sysfs + "/bus/pci/devices/0000:8a:00.0");
  std::ofstream(sysfs + "/devices/" + ports + "/numa_node") << "1\n";
  EXPECT_TRUE(TopologyOfGpu("0000:8A:00.0", sysfs, kNvml).on_nvswitch);
  std::filesystem::create_directory(sysfs + "/bus/pci/devices/0000:8b:00.0");
  const GpuTopology bridged = TopologyOfGpu("0000:8A:00.0", sysfs, kNvml);
  EXPECT_EQ(bridged.pci_path, ports);
  EXPECT_EQ(bridged.numa_node, 1);
  EXPECT_TRUE(bridged.knows_nvlinks && !bridged.on_nvswitch);
  EXPECT_STREQ(bridged.nvlink_ends[0], "");
  EXPECT_STREQ(bridged.nvlink_ends[1], "0000:8b:00.0");

  const GpuTopology switched = TopologyOfGpu("0000:10:00.0", sysfs, kNvml);
  EXPECT_STREQ(switched.pci_path, "0000:10:00.0");
  EXPECT_TRUE(switched.on_nvswitch);
  EXPECT_FALSE(TopologyOfGpu("0000:20:00.0", sysfs, kNvml).knows_nvlinks);
  EXPECT_FALSE(TopologyOfGpu("0000:10:00.0", sysfs, "libnone.so").knows_nvlinks);
}

}  // namespace
}  // namespace truesum::test
