// The sort and top-k of truesum_ops.h.

#include "kernels/ops/host.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/run.h"

namespace truesum::ops {
namespace {

struct SortCall {
  truesum_type type;
  const void* keys;
  size_t outer;
  size_t columns;
  size_t inner;
  size_t kept;
  int descending;
  const char* output_name;
  void* sorted;
  int64_t* indices;
  const truesum_where* where;
};

template <class Element>
Status SortElements(const SortCall& call) {
  const auto& [type, keys, outer, columns, inner, kept, descending, output_name, sorted, indices,
               where] = call;
  if (inner != 1) TRUESUM_TRY(CheckSize({"keys", keys, outer, inner, sizeof(Element), false}));
  const size_t rows = outer * inner;
  const Arrays arrays = {{"keys", keys, rows, columns, sizeof(Element), false},
                         {output_name, sorted, rows, kept, sizeof(Element), true},
                         {"indices", indices, indices != nullptr ? rows : 0, kept, 8, true}};
  TRUESUM_TRY(CheckArrays(arrays, where));
  if (rows == 0 || kept == 0) {
    if (IsQuery(where)) *where->workspace_needed = 0;
    return {};
  }
  const auto rows_of = [&](size_t length) {
    return Rows{static_cast<int64_t>(length * call.inner), static_cast<int64_t>(call.inner)};
  };
  const SortJob<Element> job = {Order<Element>::Of(static_cast<Type>(type), descending != 0),
                                static_cast<const Element*>(keys),
                                rows_of(columns),
                                static_cast<int64_t>(rows),
                                static_cast<uint32_t>(columns),
                                static_cast<uint32_t>(kept),
                                static_cast<Element*>(sorted),
                                indices,
                                rows_of(kept)};
  if (where != nullptr) return RunOnGpu(job, arrays, *where);
  RunOnHost(job);
  return {};
}

truesum_status Sort(const SortCall& call) {
  return Guarded([&]() -> Status {
    TRUESUM_TRY(CheckCommon(call.type, call.where, call.columns, "the number of columns",
                            /*takes_fp32=*/true));
    if (call.kept > call.columns)
      return InvalidArgument("k is {}, but a row has only {} elements", call.kept, call.columns);
    return call.type == TRUESUM_FP32 ? SortElements<uint32_t>(call) : SortElements<uint16_t>(call);
  });
}

}  // namespace
}  // namespace truesum::ops

truesum_status truesum_sort(truesum_type type, const void* keys, size_t rows, size_t columns,
                            int descending, void* sorted, int64_t* indices,
                            const truesum_where* where) {
  return truesum::ops::Sort(
      {type, keys, rows, columns, 1, columns, descending, "sorted", sorted, indices, where});
}

truesum_status truesum_top_k(truesum_type type, const void* keys, size_t rows, size_t columns,
                             size_t k, int largest, void* values, int64_t* indices,
                             const truesum_where* where) {
  return truesum_top_k_along(type, keys, rows, columns, 1, k, largest, values, indices, where);
}

truesum_status truesum_top_k_along(truesum_type type, const void* keys, size_t outer,
                                   size_t columns, size_t inner, size_t k, int largest,
                                   void* values, int64_t* indices, const truesum_where* where) {
  return truesum::ops::Sort(
      {type, keys, outer, columns, inner, k, largest, "values", values, indices, where});
}
