// The index_add of truesum_ops.h.

#include <algorithm>
#include <vector>

#include "kernels/ops/host.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/run.h"

namespace truesum::ops {
namespace {

struct Tensor {
  const char* name;
  const void* address;
  size_t rows;
  const size_t* strides;
};

// Both tensors have these sizes, except that each has its own number of rows along `dim`.
struct Shape {
  size_t dims;
  size_t dim;
  const size_t* sizes;
};

// Gives the memory from the tensor's first element to its last.
Status ExtentOf(const Tensor& tensor, const Shape& shape, size_t element_bytes, Array* extent) {
  *extent = {tensor.name, tensor.address, 1, 1, element_bytes, false};
  size_t elements = 1;
  for (size_t d = 0; d < shape.dims; ++d) {
    const size_t size = d == shape.dim ? tensor.rows : shape.sizes[d];
    TRUESUM_TRY(CheckSize({tensor.name, nullptr, elements, size, element_bytes, false}));
    if (size != 0) elements *= size;
    if (size == 0) extent->rows = 0;
    if (size <= 1) continue;
    TRUESUM_TRY(CheckSize({tensor.name, nullptr, size, tensor.strides[d], element_bytes, false}));
    extent->columns += (size - 1) * tensor.strides[d];
  }
  return {};
}

// Joins the axes of a row wherever both tensors allow it.
Status SetAxes(const Shape& shape, const Tensor& target, const Tensor& source, IndexAddJob* job) {
  std::vector<Axis> axes;
  for (size_t d = 0; d < shape.dims; ++d) {
    const size_t size = d == shape.dim ? target.rows : shape.sizes[d];
    const Offsets stride = {static_cast<int64_t>(target.strides[d]),
                            static_cast<int64_t>(source.strides[d])};
    if (size > 1 && stride.target == 0 && job->slices != 0)
      return InvalidArgument("target has a stride of 0, so that several elements share an address");
    if (d == shape.dim) job->row_stride = stride;
    if (d != shape.dim && size > 1) axes.push_back({static_cast<int64_t>(size), stride});
  }
  if (job->slices == 0) return {};
  std::sort(axes.begin(), axes.end(),
            [](const Axis& a, const Axis& b) { return a.stride.target < b.stride.target; });
  Axis* last = nullptr;
  for (const Axis& axis : axes) {
    if (last != nullptr && axis.stride.target == last->size * last->stride.target &&
        axis.stride.source == last->size * last->stride.source) {
      last->size *= axis.size;
    } else if (last == nullptr &&
               (axis.stride.target < job->row_stride.target || target.rows == 1)) {
      last = &(job->inner = axis);
    } else if (job->outer_axes < IndexAddJob::kMostOuterAxes) {
      last = &(job->outer[job->outer_axes++] = axis);
    } else {
      return Unsupported("the strides leave a row over {} axes", IndexAddJob::kMostOuterAxes);
    }
  }
  for (int axis = 0; axis < job->outer_axes; ++axis) job->slices *= job->outer[axis].size;
  return {};
}

Status IndexAdd(truesum_type type, const Shape& shape, const Tensor& target, const int64_t* index,
                const Tensor& source, int atomic, const truesum_where* where) {
  TRUESUM_TRY(
      CheckCommon(type, where, source.rows, "the number of source rows", /*takes_fp32=*/true));
  int64_t bad = -1;
  int64_t* bad_index = where != nullptr ? where->bad_index : &bad;
  Arrays arrays = {
      {},
      {"index", index, source.rows, 1, sizeof *index, false},
      {},
      {"where->bad_index", bad_index, bad_index != nullptr ? 1U : 0U, 1, sizeof bad, true}};
  const size_t element_bytes = InfoOf(static_cast<Type>(type)).element_bytes;
  TRUESUM_TRY(ExtentOf(target, shape, element_bytes, arrays.data()));
  TRUESUM_TRY(ExtentOf(source, shape, element_bytes, &arrays[2]));
  arrays[0].written = true;
  TRUESUM_TRY(CheckArrays(arrays, where));
  IndexAddJob job = {static_cast<Type>(type),
                     atomic != 0,
                     const_cast<void*>(target.address),
                     source.address,
                     index,
                     bad_index,
                     static_cast<int64_t>(target.rows),
                     static_cast<uint32_t>(source.rows),
                     {}};
  if (arrays[0].bytes() == 0 || arrays[2].bytes() == 0) job.slices = 0;
  TRUESUM_TRY(SetAxes(shape, target, source, &job));
  if (where != nullptr) return RunOnGpu(job, std::move(arrays), *where);
  RunOnHost(job);
  if (bad < 0) return {};
  return InvalidArgument("index[{}] is {}, out of range for a target of {} rows", bad, index[bad],
                         target.rows);
}

}  // namespace
}  // namespace truesum::ops

truesum_status truesum_index_add(truesum_type type, void* target, size_t target_rows,
                                 size_t columns, const int64_t* index, const void* source,
                                 size_t source_rows, int atomic, const truesum_where* where) {
  const size_t sizes[] = {source_rows, columns};
  const size_t strides[] = {columns, 1};
  return truesum_index_add_strided(type, 2, 0, target, target_rows, strides, index, source, sizes,
                                   strides, atomic, where);
}

truesum_status truesum_index_add_strided(truesum_type type, size_t dims, size_t dim, void* target,
                                         size_t target_rows, const size_t* target_strides,
                                         const int64_t* index, const void* source,
                                         const size_t* source_sizes, const size_t* source_strides,
                                         int atomic, const truesum_where* where) {
  return truesum::Guarded([&]() -> truesum::Status {
    if (dim >= dims) return truesum::InvalidArgument("dim is {}, but dims is {}", dim, dims);
    if (target_strides == nullptr || source_sizes == nullptr || source_strides == nullptr)
      return truesum::InvalidArgument("a list of sizes or strides is NULL");
    return truesum::ops::IndexAdd(
        type, {dims, dim, source_sizes}, {"target", target, target_rows, target_strides}, index,
        {"source", source, source_sizes[dim], source_strides}, atomic, where);
  });
}
