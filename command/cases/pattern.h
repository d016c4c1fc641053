// Inputs that repeat, so that the exact results of one period serve a message of any size.

#ifndef TRUESUM_COMMAND_CASES_PATTERN_H_
#define TRUESUM_COMMAND_CASES_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "command/cases/element.h"

namespace truesum::bench {

// A prime, so that no tile or slice that lands in the wrong place can match.
inline constexpr size_t kPeriod = 65521;

// One period of each.
struct Pattern {
  Encoding encoding = {};
  std::vector<uint32_t> input;     // This rank's.
  std::vector<uint32_t> expected;  // The correctly rounded results.
  std::vector<double> exact;       // The results before that rounding.
};

Pattern MakePattern(const Series& series, int rank, int ranks);

// A third, since a power of two would make every product as short as its input.
uint32_t ScalarOf(Type type);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_CASES_PATTERN_H_
