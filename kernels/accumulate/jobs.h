// What the order-free accumulators and norms compute. Outputs overlap nothing.

#ifndef TRUESUM_KERNELS_ACCUMULATE_JOBS_H_
#define TRUESUM_KERNELS_ACCUMULATE_JOBS_H_

#include <cstdint>
#include <vector>

#include "kernels/arithmetic/types.h"

namespace truesum::ops {

constexpr int64_t kMostAccumulated = 32768;

// One element of an accumulator in memory. Zeros are an empty one.
struct PackedBins {
  uint32_t words[3];
};

// Adds `addends` inputs, which are `stride` elements apart, to each accumulator.
struct AccumulateJob {
  struct Part {
    PackedBins* bins;
    const void* input;
    int64_t elements;
    int64_t stride;
    bool empty;  // What `bins` holds then counts for nothing.
  };

  Type type;
  int addends;
  std::vector<Part> parts;
};

// Computes each element of `output` from that of the inputs. A null accumulator is empty.
struct ElementwiseJob {
  enum class Kind : uint8_t {
    kMerge,          // From `bins` and `other`. The output may be `bins`.
    kRound,          // From `bins`, to `type`.
    kScales,         // From `bins`.
    kIntegers,       // From `bins` and `scales`.
    kRoundIntegers,  // From `integers` and `scales`, to `type`.
  };

  Kind kind;
  int64_t elements;
  void* output;
  const PackedBins* bins = nullptr;
  const PackedBins* other = nullptr;
  const uint8_t* scales = nullptr;
  const int64_t* integers = nullptr;
  Type type = Type::kFp32;
};

constexpr int kPowerSumWords = 37;

// Adds |x|^power, for each element x of the parts, to the words of `sum`.
struct PowerSumJob {
  struct Part {
    const void* input;
    int64_t elements;
  };

  Type type;
  float power;
  uint64_t* sum;
  std::vector<Part> parts;
};

// Stores sum^(1 / power).
struct RootJob {
  const uint64_t* sum;
  float power;
  double* root;
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_JOBS_H_
