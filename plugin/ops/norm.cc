// truesum_rms_norm: checks its arguments, and runs the separate norm.

#include "plugin/base/norm.h"

#include "kernels/machine/ptx_version.h"
#include "kernels/norm/norm_cuda.h"
#include "kernels/norm/norm_host.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/run.h"

namespace truesum::ops {
namespace {

Status NormOnGpu(const NormJob& job, const Arrays& arrays, const truesum_where& where) {
  int device = 0;
  TRUESUM_TRY(FromCuda(cudaGetDevice(&device), "finding the current GPU"));
  auto* const stream = static_cast<cudaStream_t>(where.stream);
  TRUESUM_TRY(CheckReachOn(stream, arrays, device));
  static PtxVersion built;
  int version = 0;
  TRUESUM_TRY(FromCuda(built.Find(NormEntries()[0], &version), "loading the kernel"));
  const LaunchOptions options = {/*overlap=*/version >= 90};
  return FromCuda(Launch(job, options, /*releases_next_kernel=*/false, stream),
                  "launching the kernel");
}

Status RmsNorm(truesum_type type, const void* x, size_t rows, const truesum_norm* asked, void* y,
               const truesum_where* where) {
  TRUESUM_TRY(CheckCommon(type, where, 0, ""));
  NormJob job = {static_cast<Type>(type),
                 static_cast<const char*>(x),
                 static_cast<char*>(y),
                 static_cast<int64_t>(rows),
                 {}};
  Norm& norm = job.norm;
  TRUESUM_TRY(ReadNorm(asked, job.type, &norm));
  const auto matrix = [&](const char* name, const void* address, bool wanted, bool written) {
    return Array{name, address, wanted ? rows : 0, asked->columns, sizeof(uint16_t), written};
  };
  Arrays arrays = {matrix("x", x, x != y, false), matrix("y", y, true, true)};
  TRUESUM_TRY(CheckArrays(arrays, where));
  if (IsQuery(where)) *where->workspace_needed = 0;
  if (IsQuery(where) || rows == 0) return {};
  TRUESUM_TRY(CheckNormTensors(norm, x, arrays[1].bytes(), y, arrays[1].bytes()));
  if (where == nullptr) {
    RunOnHost(job);
    return {};
  }
  arrays.insert(
      arrays.end(),
      {{"norm->weight", norm.weight, 1, asked->columns, sizeof(uint16_t), false},
       matrix("norm->residual", norm.residual, norm.residual != nullptr, false),
       matrix("norm->new_residual", norm.new_residual, norm.new_residual != nullptr, true)});
  return NormOnGpu(job, arrays, *where);
}

}  // namespace
}  // namespace truesum::ops

truesum_status truesum_rms_norm(truesum_type type, const void* x, size_t rows,
                                const truesum_norm* norm, void* y, const truesum_where* where) {
  return truesum::Guarded([&] { return truesum::ops::RmsNorm(type, x, rows, norm, y, where); });
}
