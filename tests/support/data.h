// Seeded inputs. Any rank can compute any rank's element at any index, so expected results need no
// communication.

#ifndef TRUESUM_TESTS_SUPPORT_DATA_H_
#define TRUESUM_TESTS_SUPPORT_DATA_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "tests/support/oracle.h"

namespace truesum::test {

enum class Pattern {
  kNormal,            // Mean 0, deviation 1.
  kRandomBits,        // Any of the 65,536 patterns, NaNs included.
  kCancellation,      // Pairs of ranks cancel, or nearly, at unrelated scales.
  kTies,              // Sums halfway between two bf16 values, or a hair off.
  kSubnormals,        // Subnormals and the smallest normal values.
  kSpecials,          // Zeros, infinities, NaNs and the largest finite values.
  kGradients,         // Heavy tails, many zeros, and a scale that differs by rank.
  kSlowPath,          // 2^100, small values and -2^100; needs 3 ranks.
  kBuriedSubnormals,  // Beneath largest values that cancel, and may overflow on the way.
  kSmallIntegers,     // -15 to 15: up to 17 ranks, sums are exact in bf16 in any order.
};

inline constexpr std::array<Pattern, 10> kPatterns = {
    Pattern::kNormal,           Pattern::kRandomBits,   Pattern::kCancellation, Pattern::kTies,
    Pattern::kSubnormals,       Pattern::kSpecials,     Pattern::kGradients,    Pattern::kSlowPath,
    Pattern::kBuriedSubnormals, Pattern::kSmallIntegers};

// "normal", "random_bits", "slow_path" and so on.
const char* Name(Pattern pattern);

// 64 well-mixed bits that depend on all three arguments.
uint64_t Hash(uint64_t seed, uint64_t stream, uint64_t index);

// The inputs of all ranks to one call.
struct Data {
  Pattern pattern = Pattern::kNormal;
  int ranks = 1;
  uint64_t seed = 0;

  uint16_t At(int rank, size_t index) const;

  // A rank's elements [first, first + count).
  Elements Input(int rank, size_t count, size_t first = 0) const;

  // The correctly rounded results [first, first + count). For a reduce-scatter, `first` is
  // rank * count.
  Elements Expected(Reduction reduction, size_t count, size_t first = 0) const;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_DATA_H_
