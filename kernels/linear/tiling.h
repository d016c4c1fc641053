// The division of a linear layer's output into tiles, and their order.

#ifndef TRUESUM_KERNELS_LINEAR_TILING_H_
#define TRUESUM_KERNELS_LINEAR_TILING_H_

#include <algorithm>

#include "kernels/linear/job.h"
#include "kernels/machine/portable.h"

namespace truesum::ops::linear {

// Kernels move a segment in chunks of 64 elements, and fill its last one with zeros. All therefore
// take the same steps of 16 through it.
constexpr int kChunkElements = 64;
constexpr int kChunkBytes = kChunkElements * sizeof(uint16_t);
constexpr int kStepElements = 16;

struct Position {
  int64_t row;
  int64_t column;
};

// Where a tile starts. Each separate product has tiles of its own.
struct Corner {
  int segment;
  int64_t row;
  int64_t column;
};

constexpr int64_t CountTiles(const LinearJob& job, int rows, int columns) {
  return DivideUp(job.rows, rows) * DivideUp(job.columns, columns) *
         (job.separate ? job.segments : 1);
}

// A band has so many tiles in each column. The last may have fewer.
constexpr int64_t BandHeight(const LinearJob& job, int rows) {
  constexpr int kMostRows = 2048;
  return DivideUp(DivideUp(job.rows, rows), DivideUp(job.rows, kMostRows));
}

// Divides numbers below 2^31 by multiplying. A short kernel would notice a real division.
class Divider {
 public:
  explicit Divider(int64_t divisor)
      : divisor_(divisor), low_(Reciprocal(divisor)), high_(Reciprocal(divisor) >> 32) {}

  // Returns the quotient, and leaves the remainder.
  constexpr uint32_t Take(uint32_t* number) const {
    const uint32_t quotient = (uint64_t{high_} * *number + (uint64_t{low_} * *number >> 32)) >> 31;
    *number -= quotient * divisor_;
    return quotient;
  }

 private:
  static uint64_t Reciprocal(int64_t divisor) { return (uint64_t{1} << 63) / divisor + 1; }

  uint32_t divisor_;
  uint32_t low_;
  uint32_t high_;
};

// Numbers fewer than 2^31 tiles. They run down each column of a band of rows, so that those which
// are computed at the same time cover a square, and find each other's operands in L2.
class Tiling {
 public:
  Tiling(const LinearJob& job, int rows, int columns)
      : Tiling(job, rows, columns, DivideUp(job.rows, rows), DivideUp(job.columns, columns)) {}

  constexpr uint32_t count() const { return count_; }

  constexpr Corner operator[](uint32_t tile) const {
    const uint32_t segment = per_segment_.Take(&tile);
    const uint32_t band = per_band_.Take(&tile);
    const uint32_t across =
        band == whole_bands_ ? per_last_column_.Take(&tile) : per_column_.Take(&tile);
    return {static_cast<int>(segment), int64_t{band * height_ + tile} * rows_,
            int64_t{across} * columns_};
  }

 private:
  Tiling(const LinearJob& job, int rows, int columns, int64_t down, int64_t across)
      : rows_(rows),
        columns_(columns),
        count_(CountTiles(job, rows, columns)),
        height_(BandHeight(job, rows)),
        whole_bands_(down / height_),
        per_segment_(down * across),
        per_band_(height_ * across),
        per_column_(height_),
        per_last_column_(std::max<int64_t>(down % height_, 1)) {}

  int rows_;
  int columns_;
  uint32_t count_;
  uint32_t height_;  // Of a band.
  uint32_t whole_bands_;
  Divider per_segment_;
  Divider per_band_;
  Divider per_column_;
  Divider per_last_column_;
};

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_TILING_H_
