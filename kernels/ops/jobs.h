// What the operators compute. Arrays are dense and row-major, and outputs overlap nothing.

#ifndef TRUESUM_KERNELS_OPS_JOBS_H_
#define TRUESUM_KERNELS_OPS_JOBS_H_

#include <cstdint>

#include "kernels/machine/portable.h"
#include "truesum/ordering.h"

namespace truesum::ops {

// The most columns of a sort, and the most rows of an index_add's source. Kernels count these in 32
// bits, and need room to round them up.
constexpr int64_t kMostItems = 4'000'000'000;

// A type and a direction. Whichever they are, the output holds the keys in rising order.
struct Order {
  static constexpr uint32_t kPadding = 0xFFFF;  // It follows every key.

  static Order Of(Half half, bool descending) {
    return {
        half == Half::kBf16 ? Ordering<Half::kBf16>::kInfinity : Ordering<Half::kFp16>::kInfinity,
        descending ? kPadding : 0};
  }

  TRUESUM_INLINE uint32_t Key(uint32_t bits) const {
    return ordering_internal::ToKey(bits, infinity) ^ flip;
  }
  TRUESUM_INLINE uint32_t Bits(uint32_t key) const {
    return ordering_internal::FromKey(key ^ flip, infinity);
  }

  uint32_t infinity;
  uint32_t flip;
};

// Writes the first `kept` elements of each row's stable sort. No size is 0.
struct SortJob {
  Order order;
  const uint16_t* keys;
  int64_t rows;
  uint32_t columns;
  uint32_t kept;
  uint16_t* sorted;
  int64_t* indices;  // This may be null.

  TRUESUM_INLINE const uint16_t* Row(int64_t row) const { return keys + row * columns; }

  // Gives the element of `column` the place `position`, if that is kept.
  TRUESUM_INLINE void Emit(int64_t row, uint32_t position, uint32_t column) const {
    if (position >= kept) return;
    sorted[row * kept + position] = Row(row)[column];
    if (indices != nullptr) indices[row * kept + position] = column;
  }
};

// Adds row i of `source` to row index[i] of `target`. If any index is out of range, nothing is
// added, and *bad_index becomes the position of the first. Otherwise it becomes -1.
struct IndexAddJob {
  Half half;
  bool atomic;
  uint16_t* target;
  int64_t target_rows;
  int64_t columns;
  const int64_t* index;
  const uint16_t* source;
  uint32_t source_rows;
  int64_t* bad_index;

  TRUESUM_INLINE bool InRange(int64_t row) const { return row >= 0 && row < target_rows; }
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_JOBS_H_
