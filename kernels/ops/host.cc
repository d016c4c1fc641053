#include "kernels/ops/host.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/arithmetic/integer_sum.h"
#include "kernels/machine/default_rounding.h"

namespace truesum::ops {
namespace {

// Sorts `columns` stably by one byte of their keys.
void SortByByte(const SortJob& job, int64_t row, int shift, const std::vector<uint32_t>& columns,
                std::vector<uint32_t>* sorted) {
  const auto digit = [&](uint32_t column) {
    return job.order.Key(job.Row(row)[column]) >> shift & 0xFF;
  };
  uint32_t next[256] = {};
  for (uint32_t column = 0; column < job.columns; ++column) ++next[digit(column)];
  std::exclusive_scan(std::begin(next), std::end(next), next, 0U);
  for (const uint32_t column : columns) (*sorted)[next[digit(column)]++] = column;
}

template <Half kHalf>
void AddAtomically(const IndexAddJob& job) {
  for (int64_t row = 0; row < job.source_rows; ++row) {
    for (int64_t column = 0; column < job.columns; ++column) {
      AtomicAdd<Scope::kSystem, Atomics::kBest, kHalf>(
          job.target + job.index[row] * job.columns + column,
          job.source[row * job.columns + column]);
    }
  }
}

template <Type kType>
void AddExactly(const IndexAddJob& job) {
  std::vector<std::pair<int64_t, int64_t>> rows(job.source_rows);  // Of the target and the source.
  for (uint32_t i = 0; i < job.source_rows; ++i) rows[i] = {job.index[i], i};
  std::sort(rows.begin(), rows.end());

  constexpr int64_t kStrip = 32;  // These columns share a cache line.
  for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
    end = std::find_if(first, rows.end(), [&](auto row) { return row.first != first->first; });
    uint16_t* target = job.target + first->first * job.columns;
    for (int64_t column = 0; column < job.columns; column += kStrip) {
      const int64_t width = std::min(kStrip, job.columns - column);
      IntegerSum<FormatOf<kType>> sums[kStrip];
      const auto add = [&](const uint16_t* row) {
        for (int64_t i = 0; i < width; ++i) sums[i].Add(row[column + i]);
      };
      add(target);
      for (auto row = first; row != end; ++row) add(job.source + row->second * job.columns);
      for (int64_t i = 0; i < width; ++i) sums[i].Round(MakeDivisor(1), &target[column + i]);
    }
  }
}

}  // namespace

void RunOnHost(const SortJob& job) {
  std::vector<uint32_t> columns(job.columns);
  std::vector<uint32_t> by_low_byte(job.columns);
  for (int64_t row = 0; row < job.rows; ++row) {
    std::iota(columns.begin(), columns.end(), 0U);
    SortByByte(job, row, 0, columns, &by_low_byte);
    SortByByte(job, row, 8, by_low_byte, &columns);
    for (uint32_t i = 0; i < job.kept; ++i) job.Emit(row, i, columns[i]);
  }
}

void RunOnHost(const IndexAddJob& job) {
  const int64_t* end = job.index + job.source_rows;
  const int64_t* bad = std::find_if(job.index, end, [&](int64_t row) { return !job.InRange(row); });
  *job.bad_index = bad == end ? -1 : bad - job.index;
  if (bad != end) return;
  WithDefaultRounding([&] {
    if (job.half == Half::kBf16)
      return job.atomic ? AddAtomically<Half::kBf16>(job) : AddExactly<Type::kBf16>(job);
    job.atomic ? AddAtomically<Half::kFp16>(job) : AddExactly<Type::kFp16>(job);
  });
}

}  // namespace truesum::ops
