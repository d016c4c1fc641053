// What libfake_nvml.so answers. It shows one GPU with four links, of which only link 1 is up.

#ifndef TRUESUM_TESTS_PLUGIN_DEVICE_FAKE_NVML_H_
#define TRUESUM_TESTS_PLUGIN_DEVICE_FAKE_NVML_H_

#include <string_view>

#include "nvmlwrap.h"

namespace truesum::test {

// The library exports one, as `fake_nvml`.
struct FakeNvml {
  enum End { kGpu = 0, kSwitch = 2 };

  int major = 9;
  unsigned state = NVML_FEATURE_ENABLED;
  End end = kGpu;
  unsigned end_bus = 0x8b;
  // The function whose name ends like this gives `error`. "field" is a field's own result.
  std::string_view failing = "nothing";
  nvmlReturn_t error = NVML_ERROR_UNKNOWN;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_PLUGIN_DEVICE_FAKE_NVML_H_
