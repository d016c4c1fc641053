// Seeded operands of a linear layer, and the reference for the sum of its segments.

#ifndef TRUESUM_TESTS_OPS_LAYER_H_
#define TRUESUM_TESTS_OPS_LAYER_H_

#include <ostream>

#include "tests/support/oracle.h"
#include "tests/support/rational.h"
#include "truesum.h"

namespace truesum::test {

enum class Values {
  kOrdinary,
  kScaled,      // Each segment of each row has its own scale, so that few sums are exact in fp32.
  kCancelling,  // The last two segments cancel the first two, which dwarf the rest and each other.
  kSpecial,     // A few are infinite, NaN or the largest value.
  kTiny,        // Zeros of both signs, subnormals, and values whose products underflow.
};
inline constexpr Values kAllValues[] = {Values::kOrdinary, Values::kScaled, Values::kCancelling,
                                        Values::kSpecial, Values::kTiny};

struct LayerShape {
  size_t rows;
  size_t columns;
  size_t segments;
  size_t depth;  // Of a segment.

  size_t in_features() const { return segments * depth; }
};

struct Layer : LayerShape {
  Layer(truesum_type type, const LayerShape& shape, Values values, uint64_t seed = 0);

  // These keep the range [first, first + count).
  Layer Rows(size_t first, size_t count) const;
  Layer Columns(size_t first, size_t count) const;
  Layer Segments(size_t first, size_t count) const;

  // Sums the matrices of `products` exactly, and then adds the bias if there is one.
  Elements Sum(const Elements& products) const;

  truesum_type type;
  Values values;
  Elements x;
  Elements weight;
  Elements bias;  // An odd seed gives one.
};

std::ostream& operator<<(std::ostream& out, const Layer& layer);

// The elements [first, first + count) of each row.
Elements ColumnsOf(const Elements& matrix, size_t columns, size_t first, size_t count);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_OPS_LAYER_H_
