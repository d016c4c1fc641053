// The functions of truesum_ops.h: each describes its job and its arrays, and runs the job.

#include "kernels/ops/host.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/run.h"

namespace truesum::ops {
namespace {

Status Sort(truesum_type type, const void* keys, size_t rows, size_t columns, size_t kept,
            int descending, const char* output_name, void* sorted, int64_t* indices,
            const truesum_where* where) {
  TRUESUM_TRY(CheckCommon(type, where, columns, "the number of columns"));
  if (kept > columns) {
    return InvalidArgument("k is {}, but a row has only {} elements", kept, columns);
  }
  const Arrays arrays = {{"keys", keys, rows, columns, sizeof(uint16_t), false},
                         {output_name, sorted, rows, kept, sizeof(uint16_t), true},
                         {"indices", indices, indices != nullptr ? rows : 0, kept, 8, true}};
  TRUESUM_TRY(CheckArrays(arrays, where));
  if (rows == 0 || kept == 0) {
    if (IsQuery(where)) *where->workspace_needed = 0;
    return {};
  }
  const SortJob job = {Order::Of(HalfOf(type), descending != 0),
                       static_cast<const uint16_t*>(keys),
                       static_cast<int64_t>(rows),
                       static_cast<uint32_t>(columns),
                       static_cast<uint32_t>(kept),
                       static_cast<uint16_t*>(sorted),
                       indices};
  if (where != nullptr) return RunOnGpu(job, arrays, *where);
  RunOnHost(job);
  return {};
}

Status IndexAdd(truesum_type type, void* target, size_t target_rows, size_t columns,
                const int64_t* index, const void* source, size_t source_rows, int atomic,
                const truesum_where* where) {
  TRUESUM_TRY(CheckCommon(type, where, source_rows, "the number of source rows"));
  int64_t bad = -1;
  int64_t* bad_index = where != nullptr ? where->bad_index : &bad;
  const Arrays arrays = {{"target", target, target_rows, columns, sizeof(uint16_t), true},
                         {"index", index, source_rows, 1, sizeof *index, false},
                         {"source", source, source_rows, columns, sizeof(uint16_t), false},
                         {"where->bad_index", bad_index, 1, 1, sizeof bad, true}};
  TRUESUM_TRY(CheckArrays(arrays, where));
  const IndexAddJob job = {HalfOf(type),
                           atomic != 0,
                           static_cast<uint16_t*>(target),
                           static_cast<int64_t>(target_rows),
                           static_cast<int64_t>(columns),
                           index,
                           static_cast<const uint16_t*>(source),
                           static_cast<uint32_t>(source_rows),
                           bad_index};
  if (where != nullptr) return RunOnGpu(job, arrays, *where);
  RunOnHost(job);
  if (bad < 0) return {};
  return InvalidArgument("index[{}] is {}, out of range for a target of {} rows", bad, index[bad],
                         target_rows);
}

}  // namespace
}  // namespace truesum::ops

namespace ops = truesum::ops;

truesum_status truesum_sort(truesum_type type, const void* keys, size_t rows, size_t columns,
                            int descending, void* sorted, int64_t* indices,
                            const truesum_where* where) {
  return truesum::Guarded([&] {
    return ops::Sort(type, keys, rows, columns, columns, descending, "sorted", sorted, indices,
                     where);
  });
}

truesum_status truesum_top_k(truesum_type type, const void* keys, size_t rows, size_t columns,
                             size_t k, int largest, void* values, int64_t* indices,
                             const truesum_where* where) {
  return truesum::Guarded([&] {
    return ops::Sort(type, keys, rows, columns, k, largest, "values", values, indices, where);
  });
}

truesum_status truesum_index_add(truesum_type type, void* target, size_t target_rows,
                                 size_t columns, const int64_t* index, const void* source,
                                 size_t source_rows, int atomic, const truesum_where* where) {
  return truesum::Guarded([&] {
    return ops::IndexAdd(type, target, target_rows, columns, index, source, source_rows, atomic,
                         where);
  });
}

const char* truesum_ops_last_error() { return truesum::last_error; }
