#include "plugin/device/topology.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/plugin/device/fake_nvml.h"

namespace truesum::test {
namespace {

constexpr char kNvml[] = "tests/plugin/libfake_nvml.so";
constexpr char kPorts[] = "pci0000:80/0000:80:01.0/0000:81:00.0/0000:82:08.0/0000:8a:00.0";

// The GPU is on bus 8a. Another is on 8b, a switch on 05, a processor on 06, and nothing on ff.
class GpuTopologies : public testing::Test {
 protected:
  GpuTopologies() {
    const std::filesystem::path devices = sysfs_ / "bus/pci/devices";
    std::filesystem::remove_all(sysfs_);
    std::filesystem::create_directories(sysfs_ / "devices" / kPorts);
    std::ofstream(sysfs_ / "devices" / kPorts / "numa_node") << "1\n";
    for (const auto& [id, kind] : {std::pair("0000:8b:00.0", "0x030200\n"),
                                   {"0000:05:00.0", "0x068000\n"},
                                   {"0000:06:00.0", "0x068001\n"}}) {
      std::filesystem::create_directories(devices / id);
      std::ofstream(devices / id / "class") << kind;
    }
    std::filesystem::create_symlink(std::string("../../../devices/") + kPorts,
                                    devices / "0000:8a:00.0");
    nvml_ = {};
  }

  GpuTopology Find(const char* bus_id = "0000:8A:00.0", const char* library = kNvml) const {
    return TopologyOfGpu(bus_id, sysfs_, library);
  }

  std::string Links() const {
    const GpuTopology found = Find();
    std::string text = found.on_nvswitch ? "switch" : "";
    for (const char* end : found.nvlink_ends) text += end;
    return found.knows_nvlinks ? text : "unknown" + text;
  }

  const std::filesystem::path sysfs_ = testing::TempDir() + "sys";
  FakeNvml& nvml_ = *static_cast<FakeNvml*>(dlsym(dlopen(kNvml, RTLD_NOW), "fake_nvml"));
};

TEST_F(GpuTopologies, ComeFromSysfs) {
  EXPECT_STREQ(Find().pci_path, kPorts);
  EXPECT_EQ(Find().numa_node, 1);
  EXPECT_STREQ(Find("0000:10:00.0").pci_path, "0000:10:00.0");
}

TEST_F(GpuTopologies, TellABridgeFromASwitchAndAProcessor) {
  EXPECT_EQ(Links(), "0000:8b:00.0");
  nvml_.failing = "RemoteDeviceType";
  EXPECT_EQ(Links(), "0000:8b:00.0");
  nvml_.end_bus = 0x05;
  EXPECT_EQ(Links(), "switch");
  nvml_.end_bus = 0x06;
  EXPECT_EQ(Links(), "");
}

TEST_F(GpuTopologies, TakeAnInvisibleEndForASwitchUnlessItIsAGpu) {
  nvml_.end_bus = 0xff;
  EXPECT_EQ(Links(), "unknown");
  nvml_.failing = "RemoteDeviceType";
  EXPECT_EQ(Links(), "switch");
  nvml_.failing = "nothing";
  nvml_.end = FakeNvml::kSwitch;
  EXPECT_EQ(Links(), "switch");
}

TEST_F(GpuTopologies, ReadALinksStateFromAFieldFromSm90On) {
  for (const int major : {8, 9, 10}) {
    nvml_.major = major;
    nvml_.failing = "LinkState";
    EXPECT_EQ(Links(), major < 9 ? "unknown" : "0000:8b:00.0");
    nvml_.failing = "FieldValues";
    EXPECT_EQ(Links(), major < 9 ? "0000:8b:00.0" : "unknown");
  }
}

TEST_F(GpuTopologies, KnowWhenThereIsNoLink) {
  for (const char* question : {"LinkCapability", "field"}) {
    nvml_.failing = question;
    nvml_.error = NVML_ERROR_NOT_SUPPORTED;
    EXPECT_EQ(Links(), "") << question;
  }
  nvml_ = {};
  nvml_.state = NVML_FEATURE_DISABLED;
  EXPECT_EQ(Links(), "");
}

TEST_F(GpuTopologies, AreUnknownWhereNvmlGivesNoAnswer) {
  for (const char* question : {"Init_v2", "BusId_v2", "ComputeCapability", "LinkCapability",
                               "FieldValues", "field", "RemotePciInfo_v2"}) {
    for (const nvmlReturn_t error : {NVML_ERROR_NO_PERMISSION, NVML_ERROR_TIMEOUT,
                                     NVML_ERROR_GPU_IS_LOST, NVML_ERROR_UNKNOWN}) {
      nvml_.failing = question;
      nvml_.error = error;
      EXPECT_EQ(Links(), "unknown") << question << " gives " << error;
    }
  }
  nvml_ = {};
  EXPECT_FALSE(Find("0000:20:00.0").knows_nvlinks);
  EXPECT_FALSE(Find("0000:8A:00.0", "libnone.so").knows_nvlinks);
  nvml_.state = 2;
  EXPECT_EQ(Links(), "unknown");
}

}  // namespace
}  // namespace truesum::test
