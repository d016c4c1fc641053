// truesum_linear: checks its arguments, and runs the job.

#include "kernels/linear/host.h"
#include "kernels/linear/launch.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/run.h"

namespace truesum::ops {
namespace {

Status CheckSegments(size_t in_features, size_t segments) {
  if (segments == 0) return InvalidArgument("segments is 0, and must be at least 1");
  if (segments > kMaxAddends)
    return Unsupported("segments is {}, and the limit is {}", segments, kMaxAddends);
  if (in_features % segments != 0) {
    return InvalidArgument("in_features is {}, which does not divide into {} segments", in_features,
                           segments);
  }
  return {};
}

Status LaunchLinear(const LinearJob& job, const Arrays& arrays, const truesum_where& where) {
  int device = 0;
  Gpu gpu = {};
  TRUESUM_TRY(DescribeGpu(&device, &gpu));
  int major = 0;
  TRUESUM_TRY(FromCuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
                       "finding the GPU's compute capability"));
  if (major < 8) {
    return Unsupported(
        "the linear layer needs compute capability 8.0 or later, and GPU {} has {}.x", device,
        major);
  }
  auto* const stream = static_cast<cudaStream_t>(where.stream);
  TRUESUM_TRY(CheckReachOn(stream, arrays, device));
  const linear::Plan plan = linear::ChoosePlan(job, {major, gpu.multiprocessors});
  return FromCuda(linear::Launch(job, plan, stream), "launching the kernel");
}

Status Linear(truesum_type type, const void* x, const void* weight, const void* bias, size_t rows,
              size_t in_features, size_t out_features, size_t segments, bool separate, void* y,
              const truesum_where* where) {
  TRUESUM_TRY(CheckCommon(type, where, segments, "segments"));
  TRUESUM_TRY(CheckSegments(in_features, segments));
  if (separate && bias != nullptr)
    return InvalidArgument("separate products take no bias; add it after their sum");
  constexpr size_t kBytes = sizeof(uint16_t);
  // Sizes that would wrap around become the largest, which is refused.
  size_t y_rows = 0;
  if (__builtin_mul_overflow(rows, separate ? segments : 1, &y_rows)) y_rows = SIZE_MAX;
  const Arrays arrays = {{"x", x, rows, in_features, kBytes, false},
                         {"weight", weight, out_features, in_features, kBytes, false},
                         {"bias", bias, bias != nullptr ? 1U : 0U, out_features, kBytes, false},
                         {"y", y, y_rows, out_features, kBytes, true}};
  TRUESUM_TRY(CheckArrays(arrays, where));
  if (IsQuery(where)) *where->workspace_needed = 0;
  if (IsQuery(where) || rows == 0 || out_features == 0) return {};
  const LinearJob job = {type == TRUESUM_BF16 ? Type::kBf16 : Type::kFp16,
                         separate,
                         static_cast<int>(segments),
                         static_cast<int64_t>(in_features / segments),
                         static_cast<int64_t>(rows),
                         static_cast<int64_t>(out_features),
                         static_cast<const uint16_t*>(x),
                         static_cast<const uint16_t*>(weight),
                         static_cast<const uint16_t*>(bias),
                         static_cast<uint16_t*>(y)};
  if (where != nullptr) return LaunchLinear(job, arrays, *where);
  RunOnHost(job);
  return {};
}

}  // namespace
}  // namespace truesum::ops

truesum_status truesum_linear(truesum_type type, const void* x, const void* weight,
                              const void* bias, size_t rows, size_t in_features,
                              size_t out_features, size_t segments, int separate, void* y,
                              const truesum_where* where) {
  return truesum::Guarded([&] {
    return truesum::ops::Linear(type, x, weight, bias, rows, in_features, out_features, segments,
                                separate != 0, y, where);
  });
}
