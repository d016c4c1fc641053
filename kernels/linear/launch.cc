#include "kernels/linear/launch.h"

#include <array>

#include "kernels/linear/kernels.h"
#include "kernels/machine/driver.h"
#include "kernels/machine/launch.h"
#include "kernels/machine/ptx_version.h"

namespace truesum::ops::linear {
namespace {

constexpr cuuint64_t kElementBytes = sizeof(uint16_t);

decltype(&cuTensorMapEncodeTiled) MapEncoder() {
  static void* const function = FindInDriver("cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

struct Axis {
  int64_t size;
  int64_t stride;  // In elements.
  int box;         // How much of it one copy takes.
};

// Loads give zeros for what lies outside the axes, and stores leave it out.
template <size_t kRank>
bool Encode(const uint16_t* first, const Axis (&axes)[kRank], CUtensorMap* map) {
  std::array<cuuint64_t, kRank> sizes, strides;
  std::array<cuuint32_t, kRank> box, steps;
  for (size_t i = 0; i < kRank; ++i) {
    sizes[i] = axes[i].size;
    strides[i] = axes[i].stride * kElementBytes;
    box[i] = axes[i].box;
    steps[i] = 1;
  }
  return MapEncoder()(map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, const_cast<uint16_t*>(first),
                      sizes.data(), &strides[1], box.data(), steps.data(),
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

bool EncodeOperand(const LinearJob& job, int chunks, const uint16_t* first, int64_t rows,
                   int tile_rows, CUtensorMap* map) {
  const int64_t run = chunks == 1 ? job.depth : kChunkElements;
  return Encode(first,
                {{run, 1, kChunkElements},
                 {rows, job.in_features(), tile_rows},
                 {job.depth / run, run, chunks},
                 {job.segments, job.depth, 1}},
                map);
}

// Returns whether the copy engine can store the tiles.
bool EncodeOutput(const LinearJob& job, const HopperPlan& plan, CUtensorMap* map) {
  const uintptr_t offsets = reinterpret_cast<uintptr_t>(job.y) | job.columns * kElementBytes;
  return PieceBuffers(plan.rows) != 0 && plan.columns % kGroupColumns == 0 &&
         offsets % kVectorBytes == 0 &&
         Encode(job.y,
                {{job.columns, 1, kGroupColumns},
                 {job.rows, job.columns, kPieceRows},
                 {job.separate ? job.segments : 1, job.rows * job.columns, 1}},
                map);
}

cudaError_t AllowSharedBytes(const void* kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

cudaError_t LaunchKernel(const LinearJob& job, const WarpPlan& plan, cudaStream_t stream) {
  const WarpShape& shape = kWarpShapes[plan.shape];
  const void* kernel = WarpKernel(job.type, job.sums(), plan.shape);
  if (CountTiles(job, shape.rows, shape.columns) > INT32_MAX) return cudaErrorInvalidConfiguration;
  const WarpArguments arguments = {job, {job, shape.rows, shape.columns}, HasAlignedOperands(job)};
  // A build for sm_75 alone has kernels that load on later GPUs, but are empty.
  static PtxVersion built;
  int version = 0;
  if (const cudaError_t error = built.Find(kernel, &version)) return error;
  if (version < 80) return cudaErrorNoKernelImageForDevice;
  LaunchOptions options;
  options.shared_bytes = shape.stages * shape.stage_bytes();
  if (const cudaError_t error = AllowSharedBytes(kernel, options.shared_bytes)) return error;
  return truesum::LaunchKernel(kernel, &arguments, static_cast<int>(arguments.tiles.count()),
                               shape.threads(), options, stream);
}

cudaError_t LaunchKernel(const LinearJob& job, const HopperPlan& plan, cudaStream_t stream) {
  const void* kernel = job.type == Type::kBf16 ? HopperKernel<Type::kBf16>(job.sums(), plan.rows)
                                               : HopperKernel<Type::kFp16>(job.sums(), plan.rows);
  // Other threads may be launching this kernel with other plans, so all ask for the most. The call
  // also makes a context current, which the encoder needs.
  if (const cudaError_t error = AllowSharedBytes(kernel, kHopperSharedBytes)) return error;
  if (MapEncoder() == nullptr) return cudaErrorCallRequiresNewerDriver;
  HopperArguments arguments = {
      job, plan, {job, plan.cluster_rows(), plan.cluster_columns()}, false, {}, {}, {}};
  if (!EncodeOperand(job, plan.chunks, job.x, job.rows, plan.x_rows, &arguments.x) ||
      !EncodeOperand(job, plan.chunks, job.weight, job.columns, plan.columns, &arguments.weight))
    return cudaErrorInvalidValue;
  arguments.has_y_map = EncodeOutput(job, plan, &arguments.y);

  LaunchOptions options = {/*overlap=*/true};
  options.cluster_blocks = plan.cluster_blocks();
  options.shared_bytes = plan.shared_bytes();
  return truesum::LaunchKernel(kernel, &arguments, plan.clusters * plan.cluster_blocks(),
                               HopperThreads(plan.rows, job.sums(), plan.groups()), options,
                               stream);
}

}  // namespace

cudaError_t Launch(const LinearJob& job, const Plan& plan, cudaStream_t stream) {
  return std::visit([&](const auto& chosen) { return LaunchKernel(job, chosen, stream); }, plan);
}

}  // namespace truesum::ops::linear
