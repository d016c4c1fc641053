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
  static constexpr int kReciprocalBits = 19;

  const char* weight = nullptr;
  const char* residual = nullptr;  // This may be null, as may the next.
  char* new_residual = nullptr;
  int columns = 0;  // It is 0 if there is no norm.
  float epsilon = 0;
  // These two save a kernel its divisions.
  float reciprocal_columns = 0;
  uint32_t reciprocal_chunks = 0;

  // It needs the default floating-point environment.
  void SetColumns(int length) {
    columns = length;
    reciprocal_columns = 1 / static_cast<float>(length);
    reciprocal_chunks = DivideUp(1 << kReciprocalBits, row_chunks());
  }

  constexpr int row_bytes() const { return columns * int{sizeof(uint16_t)}; }
  constexpr int row_chunks() const {
    return static_cast<int>((columns + kChunkColumns - 1U) / kChunkColumns);
  }
  // The chunk must be below 2^13, and times row_chunks() below 2^19.
  constexpr int RowOf(int chunk) const {
    return static_cast<int>(chunk * reciprocal_chunks >> kReciprocalBits);
  }

  // Returns whether all vectors of its tensors are whole and on 16-byte boundaries.
  bool IsAligned() const {
    const auto bits = [](const char* address) { return reinterpret_cast<uintptr_t>(address); };
    return (bits(weight) | bits(residual) | bits(new_residual) | row_bytes()) % kVectorBytes == 0;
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
