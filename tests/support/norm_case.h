// The tensors of a residual addition and RMSNorm, and what they must hold afterwards.

#ifndef TRUESUM_TESTS_SUPPORT_NORM_CASE_H_
#define TRUESUM_TESTS_SUPPORT_NORM_CASE_H_

#include <gtest/gtest.h>

#include <functional>

#include "plugin/truesum.h"
#include "tests/support/buffer.h"
#include "tests/support/rational.h"

namespace truesum::test {

enum class Residual { kNone, kUnkept, kApart, kInPlace };

struct NormSpec {
  int type = TRUESUM_BF16;
  size_t rows = 1;
  size_t columns = 256;
  Residual residual = Residual::kInPlace;
  size_t offset = 0;  // Of every tensor, in elements past an aligned address.
  uint64_t seed = 0;

  size_t count() const { return rows * columns; }
};

// Returns the value at `index` of a seeded tensor, whose magnitudes span a few powers of two.
uint16_t Activation(const FloatType& type, uint64_t seed, size_t index);

class NormCase {
 public:
  using NewBuffer = std::function<GuardedBuffer(size_t count, size_t offset)>;
  NormCase(const NormSpec& spec, const NewBuffer& new_buffer);

  truesum_norm norm() const;
  uint16_t* output() const { return output_.data(); }

  // Whether `got` and the residuals are those of this sum, with the bits that truesum.h defines.
  testing::AssertionResult Right(const Elements& sum, const Elements& got) const;
  testing::AssertionResult Right(const Elements& sum) const { return Right(sum, output_.Read()); }
  testing::AssertionResult AllNan() const;

 private:
  Elements Seeded(size_t count, uint64_t stream) const;

  NormSpec spec_;
  GuardedBuffer weight_;
  GuardedBuffer residual_;
  GuardedBuffer new_residual_;
  GuardedBuffer output_;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_NORM_CASE_H_
