// The residual addition and RMSNorm that follow a sum; truesum_norm in truesum.h defines them.

#ifndef TRUESUM_KERNELS_NORM_NORM_JOB_H_
#define TRUESUM_KERNELS_NORM_NORM_JOB_H_

#include "kernels/arithmetic/types.h"
#include "kernels/machine/portable.h"

namespace truesum {

// A chunk is one vector for each thread of a warp. A row's last chunk may be short.
constexpr int kChunkColumns = kWarpThreads * kPerVector<uint16_t>;
// A block keeps the sums of squares of so many chunks, which limits a row's length.
constexpr int kMaxTileChunks = 512;
constexpr int kMaxNormColumns = kMaxTileChunks * kChunkColumns;

struct Norm {
  const char* weight = nullptr;
  const char* residual = nullptr;  // This may be null, as may the next.
  char* new_residual = nullptr;
  int columns = 0;  // It is 0 if there is no norm.
  float epsilon = 0;

  constexpr int row_chunks() const { return (columns + kChunkColumns - 1) / kChunkColumns; }

  // Returns whether all vectors of its tensors are whole and on 16-byte boundaries.
  bool IsAligned() const {
    const auto bits = [](const char* address) { return reinterpret_cast<uintptr_t>(address); };
    return (bits(weight) | bits(residual) | bits(new_residual) | columns * sizeof(uint16_t)) %
               kVectorBytes ==
           0;
  }
};

// The norm as a kernel of its own. The type has 16 bits, there is a row, and output may be input.
struct NormJob {
  Type type;
  const char* input;
  char* output;
  int64_t rows;
  Norm norm;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_NORM_JOB_H_
