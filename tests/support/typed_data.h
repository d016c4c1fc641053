// Seeded inputs of any type. Any rank can compute any rank's element at any index.

#ifndef TRUESUM_TESTS_SUPPORT_TYPED_DATA_H_
#define TRUESUM_TESTS_SUPPORT_TYPED_DATA_H_

#include <cstddef>

#include "tests/support/rational.h"

namespace truesum::test {

// The values are those of truesum_op.
enum TypedOp { kPlainSum, kMean, kScaledSum };

struct TypedData {
  const FloatType& type;
  TypedOp op;
  int ranks;
  uint64_t seed;
  // Small integers have the same sum however it is computed. Otherwise each index draws one kind of
  // input: ordinary, any bits, cancelling, tied, nearly equal, subnormal or special.
  bool small_integers = false;
  int addends_per_rank = 1;  // So many of the `ranks` in a row are one rank's, and share a scalar.

  uint32_t At(int rank, size_t index) const;
  // By rank, or none if the sum is not scaled. The seed also picks their kind.
  Values32 Scalars() const;
  int divisor() const { return op == kMean ? ranks : 1; }
  Values32 Expected(size_t count) const;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_TYPED_DATA_H_
