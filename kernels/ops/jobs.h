// What the operators compute. Outputs overlap nothing.

#ifndef TRUESUM_KERNELS_OPS_JOBS_H_
#define TRUESUM_KERNELS_OPS_JOBS_H_

#include <cstdint>
#include <limits>

#include "kernels/arithmetic/types.h"
#include "kernels/machine/portable.h"
#include "truesum/ordering.h"

namespace truesum::ops {

// The most columns of a sort, and the most rows of an index_add's source. Kernels count these in 32
// bits, and need room to round them up.
constexpr int64_t kMostItems = 4'000'000'000;

// A type and a direction. Whichever they are, the output holds the keys in rising order.
template <class Element>
struct Order {
  static constexpr int kBits = 8 * sizeof(Element);
  static constexpr uint32_t kPadding =
      std::numeric_limits<Element>::max();  // It follows every key.

  static Order Of(Type type, bool descending) {
    const int exponent_bits = InfoOf(type).exponent_bits;
    return {((1U << exponent_bits) - 1) << (kBits - 1 - exponent_bits), descending ? kPadding : 0};
  }

  TRUESUM_INLINE uint32_t Key(uint32_t bits) const {
    return ordering_internal::ToKey<1U << (kBits - 1)>(bits, infinity) ^ flip;
  }
  TRUESUM_INLINE uint32_t Bits(uint32_t key) const {
    static_assert(kBits == 16);
    return ordering_internal::FromKey(key ^ flip, infinity);
  }

  uint32_t infinity;
  uint32_t flip;
};

// Where the rows of a sort lie. So many are interleaved, and then the next ones follow at a pitch.
struct Rows {
  TRUESUM_INLINE int64_t Start(int64_t row) const {
    return __builtin_expect(interleaved == 1, 1) ? row * pitch
                                                 : StartAmong(row, pitch, interleaved);
  }
  static TRUESUM_RARE int64_t StartAmong(int64_t row, int64_t pitch, int64_t interleaved) {
    return row / interleaved * pitch + row % interleaved;
  }

  int64_t pitch;
  int64_t interleaved = 1;
};

// Writes the first `kept` elements of each row's stable sort. No size is 0.
template <class Element>
struct SortJob {
  Order<Element> order;
  const Element* keys;
  Rows input;
  int64_t rows;
  uint32_t columns;
  uint32_t kept;
  Element* sorted;
  int64_t* indices;  // This may be null.
  Rows output;
  // If this is not null, it lies as the keys do, and has the index of each.
  const uint32_t* origins = nullptr;

  // The rows must not be interleaved.
  TRUESUM_INLINE const Element* Row(int64_t row) const { return keys + row * input.pitch; }

  // Gives the job of that one row.
  TRUESUM_INLINE SortJob Only(int64_t row) const {
    SortJob one = *this;
    const int64_t from = input.Start(row);
    const int64_t to = output.Start(row);
    one.keys += from;
    one.sorted += to;
    if (origins != nullptr) one.origins += from;
    if (indices != nullptr) one.indices += to;
    return one;
  }

  // In the first row, gives the element of `column` the place `position`, if that is kept.
  TRUESUM_INLINE void Emit(uint32_t position, uint32_t column) const {
    if (position >= kept) return;
    const int64_t from = column * input.interleaved;
    const int64_t to = position * output.interleaved;
    sorted[to] = keys[from];
    if (indices != nullptr) indices[to] = origins != nullptr ? origins[from] : column;
  }
};

// Distances in elements, in the two tensors of an index_add.
struct Offsets {
  int64_t target;
  int64_t source;
};

struct Axis {
  int64_t size;
  Offsets stride;
};

// Adds row i of `source` to row index[i] of `target`. If any index is out of range, nothing is
// added, and *bad_index becomes the position of the first. Otherwise it becomes -1. On a GPU it may
// be null, and then such an index fails an assertion.
//
// A row has a slice for each position along the outer axes, and a slice lies along the inner one.
struct IndexAddJob {
  static constexpr int kMostOuterAxes = 7;

  Type type;
  bool atomic;
  void* target;
  const void* source;
  const int64_t* index;
  int64_t* bad_index;
  int64_t target_rows;
  uint32_t source_rows;
  Offsets row_stride;
  Axis inner = {1, {1, 1}};
  int64_t slices = 1;
  int outer_axes = 0;
  Axis outer[kMostOuterAxes] = {};

  constexpr int64_t columns() const { return slices * inner.size; }
  TRUESUM_INLINE bool InRange(int64_t row) const { return row >= 0 && row < target_rows; }

  // Gives the place of an element within its row.
  TRUESUM_INLINE Offsets At(int64_t slice, int64_t in_slice) const {
    Offsets at = {in_slice * inner.stride.target, in_slice * inner.stride.source};
    TRUESUM_NO_UNROLL
    for (int axis = 0; axis < outer_axes; ++axis) {
      const int64_t rest = axis + 1 < outer_axes ? slice / outer[axis].size : 0;
      at.target += (slice - rest * outer[axis].size) * outer[axis].stride.target;
      at.source += (slice - rest * outer[axis].size) * outer[axis].stride.source;
      slice = rest;
    }
    return at;
  }
  TRUESUM_INLINE Offsets At(int64_t column) const {
    return slices == 1 ? At(0, column) : At(column / inner.size, column % inner.size);
  }
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_JOBS_H_
