// The types and constants come from NCCL's header, so they check the plugin's own declarations.

#include "tests/plugin/device/fake_nvml.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
truesum::test::FakeNvml fake_nvml;
}

namespace {

nvmlReturn_t Result(std::string_view function, unsigned link = 0) {
  const size_t at = function.rfind(fake_nvml.failing);
  if (at != std::string_view::npos && function.substr(at) == fake_nvml.failing)
    return fake_nvml.error;
  return link < 4 ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

unsigned StateOf(unsigned link) { return link == 1 ? fake_nvml.state : 0; }

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() { return Result(__func__); }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvmlDevice_t* gpu) {
  *gpu = reinterpret_cast<nvmlDevice_t>(&fake_nvml);
  return std::string_view(bus_id) == "0000:8a:00.0" ? Result(__func__) : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t /*gpu*/, int* major, int* minor) {
  *major = fake_nvml.major;
  *minor = 0;
  return Result(__func__);
}

nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t /*gpu*/, unsigned link,
                                           nvmlNvLinkCapability_t capability, unsigned* capable) {
  *capable = capability == NVML_NVLINK_CAP_P2P_SUPPORTED ? 1 : 0;
  return Result(__func__, link);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t /*gpu*/, unsigned link, unsigned* state) {
  *state = StateOf(link);
  return Result(__func__, link);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t /*gpu*/, int count, nvmlFieldValue_t* fields) {
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    field->value.ullVal = 0;
    field->value.uiVal = StateOf(field->scopeId);
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->nvmlReturn = field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE
                            ? Result("field", field->scopeId)
                            : NVML_ERROR_NOT_SUPPORTED;
  }
  return Result(__func__);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t /*gpu*/, unsigned link, int* end) {
  *end = fake_nvml.end;
  return Result(__func__, link);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t /*gpu*/, unsigned link,
                                                 nvmlPciInfo_t* place) {
  *place = {};
  place->bus = fake_nvml.end_bus;
  return Result(__func__, link);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
