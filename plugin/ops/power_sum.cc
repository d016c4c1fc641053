// The functions behind a norm that no sharding changes: each checks its arguments, and runs its
// job.

#include <cmath>

#include "kernels/accumulate/cuda.h"
#include "kernels/accumulate/host.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/gradients.h"

namespace truesum::ops {
namespace {

static_assert(TRUESUM_POWER_SUM_WORDS == kPowerSumWords);

Status CheckPower(float power) {
  if (power > 0 && std::isfinite(power)) return {};
  return InvalidArgument("the power is {}, but must be positive and finite", power);
}

Status PowerSum(truesum_type type, const void* const* inputs, const size_t* elements, size_t count,
                float power, int64_t* sum, const truesum_where* where) {
  TRUESUM_TRY(CheckGradientType(type));
  TRUESUM_TRY(CheckPower(power));
  if (count != 0 && (inputs == nullptr || elements == nullptr))
    return InvalidArgument("{} is NULL", inputs == nullptr ? "inputs" : "elements");
  PowerSumJob job = {static_cast<Type>(type), power, reinterpret_cast<uint64_t*>(sum), {}};
  const size_t element_bytes = InfoOf(job.type).element_bytes;
  Arrays arrays = {{"sum", sum, 1, kPowerSumWords, sizeof *sum, true}};
  for (size_t i = 0; i < count; ++i) {
    arrays.push_back({"an input", inputs[i], 1, elements[i], element_bytes, false});
    job.parts.push_back({inputs[i], static_cast<int64_t>(elements[i])});
  }
  return CheckAndRun(job, arrays, where);
}

Status PowerSumRoot(const int64_t* sum, float power, double* root, const truesum_where* where) {
  TRUESUM_TRY(CheckPower(power));
  return CheckAndRun(RootJob{reinterpret_cast<const uint64_t*>(sum), power, root},
                     {{"sum", sum, 1, kPowerSumWords, sizeof *sum, false},
                      {"root", root, 1, 1, sizeof *root, true}},
                     where);
}

}  // namespace
}  // namespace truesum::ops

truesum_status truesum_power_sum(truesum_type type, const void* const* inputs,
                                 const size_t* elements, size_t count, float power, int64_t* sum,
                                 const truesum_where* where) {
  return truesum::Guarded(
      [&] { return truesum::ops::PowerSum(type, inputs, elements, count, power, sum, where); });
}

truesum_status truesum_power_sum_root(const int64_t* sum, float power, double* root,
                                      const truesum_where* where) {
  return truesum::Guarded([&] { return truesum::ops::PowerSumRoot(sum, power, root, where); });
}
