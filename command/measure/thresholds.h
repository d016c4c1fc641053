// Finds the sizes at which each algorithm should hand over to the next.

#ifndef TRUESUM_COMMAND_MEASURE_THRESHOLDS_H_
#define TRUESUM_COMMAND_MEASURE_THRESHOLDS_H_

#include <cstddef>
#include <vector>

#include "command/cases/case.h"

namespace truesum::bench {

struct ForcedAlgorithm {
  const char* name;
  const char* settings;  // They select it as far as its scratch allows.
};

inline constexpr ForcedAlgorithm kForcedAlgorithms[] = {
    {"one_shot", "TRUESUM_MODE=exact,TRUESUM_ONE_SHOT_BYTES=1G,TRUESUM_TWO_SHOT_BYTES=0"},
    {"two_shot", "TRUESUM_MODE=exact,TRUESUM_ONE_SHOT_BYTES=0,TRUESUM_TWO_SHOT_BYTES=1G"},
    {"pipeline", "TRUESUM_MODE=exact,TRUESUM_ONE_SHOT_BYTES=0,TRUESUM_TWO_SHOT_BYTES=0"}};

struct Thresholds {
  size_t one_shot_bytes = 0;
  size_t two_shot_bytes = 0;
};

// The thresholds with the lowest geometric mean of the times. Each row has one result for each of
// kForcedAlgorithms.
Thresholds BestThresholds(const std::vector<Row>& rows);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_MEASURE_THRESHOLDS_H_
