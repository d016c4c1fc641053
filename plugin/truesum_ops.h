// truesum's operators, in libtruesum_ops.so, on a GPU or the host: sort, top-k, exact index_add and
// order-free sums of gradients for bf16, fp16 and fp32, and layers for the first two.
// docs/operators.md is the manual.
//
// Arrays are aligned to one element, and without strides they are dense and row-major. An output
// may overlap no other array. Any thread may call at any time.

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
  // For index_add, in GPU memory or pinned host memory. When the call has run, it holds -1, or the
  // position of the first index that is out of range. If it is NULL, such an index fails a
  // device-side assertion.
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

// Does the same along the middle axis of `keys`, which has outer x columns x inner elements. The
// results have outer x k x inner.
truesum_status truesum_top_k_along(truesum_type type, const void* keys, size_t outer,
                                   size_t columns, size_t inner, size_t k, int largest,
                                   void* values, int64_t* indices, const truesum_where* where);

// target[index[i]] += source[i], for at most 4,000,000,000 rows of `columns` elements. Each output
// is the exact sum of its old value and its addends, rounded once. If `atomic` is not 0, each
// addition rounds instead, in any order. If an index is out of range, nothing is added: on the host
// the call fails, and on a GPU where->bad_index tells.
truesum_status truesum_index_add(truesum_type type, void* target, size_t target_rows,
                                 size_t columns, const int64_t* index, const void* source,
                                 size_t source_rows, int atomic, const truesum_where* where);

// Does the same along axis `dim` of tensors with `dims` axes. The target has the source's sizes,
// except for `target_rows` along that axis. Strides count elements, and the lists are in host
// memory. Each tensor occupies all from its first element to its last. Up to 8 axes always work.
truesum_status truesum_index_add_strided(truesum_type type, size_t dims, size_t dim, void* target,
                                         size_t target_rows, const size_t* target_strides,
                                         const int64_t* index, const void* source,
                                         const size_t* source_sizes, const size_t* source_strides,
                                         int atomic, const truesum_where* where);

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

// An order-free accumulator. It takes bf16, fp16 and fp32 addends in any mixture, and its result
// depends only on which it got, not on their order or on how accumulators were merged. Before its
// one rounding, an element's sum of n addends is off by less than n * 2^-28 times the largest.
// NaN and infinities come out as in a sum, and a zero is +0.
#define TRUESUM_ACCUMULATOR_BYTES 12
#define TRUESUM_ACCUMULATOR_ADDENDS 32768
typedef struct truesum_accumulator {
  void* memory;  // TRUESUM_ACCUMULATOR_BYTES for each element, in order, and aligned to 4.
  size_t elements;
  // How many it holds. Calls update this, and refuse to go past TRUESUM_ACCUMULATOR_ADDENDS. With 0
  // it is empty, whatever its memory holds, so a graph that was captured then starts afresh in each
  // replay. Memory of zeros is also empty. If replays add too many, elements may become NaN.
  size_t addends;
} truesum_accumulator;

// Adds inputs[i] to accumulators[i], for `count` of them. Both lists are in host memory. Each input
// holds `addends` addends, which start `stride` elements apart, or with 0 follow each other.
truesum_status truesum_accumulate(truesum_type type, truesum_accumulator* accumulators,
                                  const void* const* inputs, size_t count, size_t addends,
                                  size_t stride, const truesum_where* where);

// Adds all that `from` holds to `into`.
truesum_status truesum_accumulator_merge(truesum_accumulator* into, const truesum_accumulator* from,
                                         const truesum_where* where);

// Stores each element's sum, rounded to nearest even. The accumulator stays as it is.
truesum_status truesum_accumulator_round(truesum_type type, const truesum_accumulator* accumulator,
                                         void* output, const truesum_where* where);

// These three merge and round the accumulators of many ranks with ordinary collectives. Take the
// maximum of the ranks' scales, sum their integers at those scales, and round that. The ranks may
// hold TRUESUM_ACCUMULATOR_ADDENDS together.
truesum_status truesum_accumulator_scales(const truesum_accumulator* accumulator, uint8_t* scales,
                                          const truesum_where* where);
truesum_status truesum_accumulator_integers(const truesum_accumulator* accumulator,
                                            const uint8_t* scales, int64_t* integers,
                                            const truesum_where* where);
truesum_status truesum_round_integers(truesum_type type, const int64_t* integers,
                                      const uint8_t* scales, size_t elements, void* output,
                                      const truesum_where* where);

// Adds |x|^power to `sum`, for every x of `count` arrays of bf16, fp16 or fp32. The lists `inputs`
// and `elements` are in host memory. A sum starts as TRUESUM_POWER_SUM_WORDS zeros, and sums can be
// added word by word. Their total is exact, but a square has 32 bits, and another power is an fp32.
#define TRUESUM_POWER_SUM_WORDS 37
truesum_status truesum_power_sum(truesum_type type, const void* const* inputs,
                                 const size_t* elements, size_t count, float power, int64_t* sum,
                                 const truesum_where* where);

// Stores the norm, sum^(1 / power), whose bits do not depend on how the elements were divided.
truesum_status truesum_power_sum_root(const int64_t* sum, float power, double* root,
                                      const truesum_where* where);

// The cause of this thread's latest failure in this library; valid until its next one.
const char* truesum_ops_last_error(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)

#endif  // TRUESUM_PLUGIN_TRUESUM_OPS_H_
