// The output is computed in square tiles. SIMD lanes hold neighbouring outputs and never parts of
// one, so each is a plain ascending chain of fp32 multiplications and additions.

#include "kernels/linear/host.h"

#include <algorithm>
#include <vector>

#include "kernels/arithmetic/exact_sum.h"
#include "kernels/linear/finish.h"
#include "kernels/machine/default_rounding.h"
#include "kernels/machine/wide_vectors.h"

namespace truesum::ops::linear {
namespace {

constexpr int64_t kSide = 64;    // Of a tile.
constexpr int64_t kChunk = 128;  // So much of a segment is converted to fp32 at a time.

struct Floats {
  float x[kSide][kChunk];
  float weight[kChunk][kSide];
  float sums[kSide][kSide];
};

TRUESUM_INLINE void Accumulate(int64_t rows, int64_t depth, Floats* floats) {
  for (int64_t row = 0; row < rows; ++row) {
    float sums[kSide];
    std::copy_n(floats->sums[row], kSide, sums);
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 64
      for (int64_t i = 0; i < kSide; ++i) sums[i] += floats->x[row][k] * floats->weight[k][i];
    }
    std::copy_n(sums, kSide, floats->sums[row]);
  }
}

template <class Format>
class Tiles {
 public:
  explicit Tiles(const LinearJob& job)
      : job_(job), floats_(1), products_(std::min(kSide, job.rows) * job.segments * kSide) {}

  void Compute(int64_t row, int64_t column) {
    row_ = row;
    column_ = column;
    rows_ = std::min(kSide, job_.rows - row);
    columns_ = std::min(kSide, job_.columns - column);
    for (int segment = 0; segment < job_.segments; ++segment) Multiply(segment);
    for (int64_t i = 0; i < rows_; ++i) Store(i);
  }

 private:
  uint16_t* Products(int64_t row, int segment) {
    return &products_[(row * job_.segments + segment) * kSide];
  }

  void Multiply(int segment) {
    Floats& floats = floats_[0];
    for (int64_t i = 0; i < rows_; ++i) std::fill_n(floats.sums[i], kSide, 0.0F);
    for (int64_t done = 0; done < job_.depth; done += kChunk) {
      const int64_t depth = std::min(kChunk, job_.depth - done);
      const int64_t first = segment * job_.depth + done;
      for (int64_t i = 0; i < rows_; ++i) {
        const uint16_t* x = job_.x + (row_ + i) * job_.in_features() + first;
        std::transform(x, x + depth, floats.x[i], ToFloat<Format>);
      }
      for (int64_t i = 0; i < columns_; ++i) {
        const uint16_t* weight = job_.weight + (column_ + i) * job_.in_features() + first;
        for (int64_t k = 0; k < depth; ++k) floats.weight[k][i] = ToFloat<Format>(weight[k]);
      }
      WithWideVectors([&] { Accumulate(rows_, depth, &floats); });
    }
    for (int64_t i = 0; i < rows_; ++i) {
      std::transform(floats.sums[i], floats.sums[i] + kSide, Products(i, segment),
                     FromFloat<Format>);
    }
  }

  // Replaces the first segment's products with the sum of all.
  void Sum(int64_t row) {
    for (int64_t i = 0; i < columns_; i += kPerVector<uint16_t>) {
      const AddendTable table = {Products(row, 0) + i, kSide * sizeof(uint16_t), job_.segments};
      const auto load = [&](int segment) {
        Vector vector;
        memcpy(&vector, Products(row, segment) + i, sizeof vector);
        return vector;
      };
      const Vector sum = ExactSum(OneFormat<Format>(), InMemory(table, load), MakeDivisor(1));
      memcpy(Products(row, 0) + i, &sum, sizeof sum);
    }
  }

  void Store(int64_t row) {
    if (job_.sums()) Sum(row);
    uint16_t* first = Products(row, 0);
    for (int64_t i = 0; job_.bias != nullptr && i < columns_; ++i)
      first[i] = WithBias<Format>(first[i], ToFloat<Format>(job_.bias[column_ + i]));
    for (int segment = 0; segment < (job_.separate ? job_.segments : 1); ++segment)
      std::copy_n(Products(row, segment), columns_, job_.Output(segment, row_ + row, column_));
  }

  const LinearJob& job_;
  std::vector<Floats> floats_;
  std::vector<uint16_t> products_;
  int64_t row_ = 0;
  int64_t column_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

template <Type kType>
void Run(const LinearJob& job) {
  Tiles<FormatOf<kType>> tiles(job);
  WithDefaultRounding([&] {
    for (int64_t row = 0; row < job.rows; row += kSide) {
      for (int64_t column = 0; column < job.columns; column += kSide) tiles.Compute(row, column);
    }
  });
}

}  // namespace
}  // namespace truesum::ops::linear

void truesum::ops::RunOnHost(const LinearJob& job) {
  job.type == Type::kBf16 ? linear::Run<Type::kBf16>(job) : linear::Run<Type::kFp16>(job);
}
