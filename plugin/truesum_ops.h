// truesum's operators, in libtruesum_ops.so: sort, top-k and exact index_add of bf16 and fp16, on a
// GPU or the host. docs/operators.md is the manual.
//
// Arrays are dense, row-major and aligned to one element. An output may overlap no other array.
// Any thread may call at any time.

#ifndef TRUESUM_PLUGIN_TRUESUM_OPS_H_
#define TRUESUM_PLUGIN_TRUESUM_OPS_H_

// NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C.
#include "truesum.h"

#ifdef __cplusplus
extern "C" {
#endif

// With this, a call is enqueued on the current GPU, waits for nothing, and can be captured in a
// graph. With NULL in its place, the arrays are in host memory, and the call returns when done.
typedef struct truesum_where {
  size_t size;   // sizeof(truesum_where), so that the struct can grow.
  void* stream;  // A cudaStream_t.
  // GPU memory that the call uses until it has run. If this is NULL, it comes from cudaMallocAsync.
  void* workspace;
  size_t workspace_bytes;
  // If this is not NULL, the call only stores here how many bytes of workspace it needs. Of
  // the arrays, it then matters only whether `indices` is NULL.
  size_t* workspace_needed;
  // truesum_index_add needs this, in GPU memory or pinned host memory. When the call has run, it
  // holds -1, or the position of the first index that is out of range.
  int64_t* bad_index;
} truesum_where;
#define TRUESUM_WHERE_INITIALIZER {sizeof(truesum_where), NULL, NULL, 0, NULL, NULL}

// Sorts each row, stably, in the order of truesum/ordering.h. Elements keep their bits. `indices`
// receives the column that each came from, and may be NULL. A row has at most 4,000,000,000.
truesum_status truesum_sort(truesum_type type, const void* keys, size_t rows, size_t columns,
                            int descending, void* sorted, int64_t* indices,
                            const truesum_where* where);

// Gives the first k elements of each row's sort, which is descending if `largest` is not 0.
// `values` and `indices` have k columns, and `indices` may be NULL.
truesum_status truesum_top_k(truesum_type type, const void* keys, size_t rows, size_t columns,
                             size_t k, int largest, void* values, int64_t* indices,
                             const truesum_where* where);

// target[index[i]] += source[i], for at most 4,000,000,000 rows of `columns` elements. Each output
// is the exact sum of its old value and its addends, rounded once. If `atomic` is not 0, each
// addition rounds instead, in any order. If an index is out of range, nothing is added: on the host
// the call fails, and on a GPU where->bad_index tells.
truesum_status truesum_index_add(truesum_type type, void* target, size_t target_rows,
                                 size_t columns, const int64_t* index, const void* source,
                                 size_t source_rows, int atomic, const truesum_where* where);

// The linear layer y = x * transpose(weight), where x has `rows` rows and weight `out_features`,
// both of `in_features` elements. Those divide into `segments` equal runs. The product over each
// run is accumulated in fp32 in ascending order and rounded, and y is the exact sum of these,
// rounded once. `bias`, unless it is NULL, is then added to each row, which rounds again. On one
// architecture, an element's bits depend only on its row of x, its row of weight and its bias.
//
// If `separate` is not 0, y instead receives the segments' products, one matrix after the other, as
// the addends of a truesum_call. There is no bias then.
truesum_status truesum_linear(truesum_type type, const void* x, const void* weight,
                              const void* bias, size_t rows, size_t in_features,
                              size_t out_features, size_t segments, int separate, void* y,
                              const truesum_where* where);

// Applies `norm` to `rows` rows of x, with the bits that an all-reduce of that sum would give. It
// needs no workspace, and y may be x.
truesum_status truesum_rms_norm(truesum_type type, const void* x, size_t rows,
                                const truesum_norm* norm, void* y, const truesum_where* where);

// The cause of this thread's latest failure in this library; valid until its next one.
const char* truesum_ops_last_error(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)

#endif  // TRUESUM_PLUGIN_TRUESUM_OPS_H_
