// index_add on the host. The exact one groups the source's rows by their index, and adds each group
// in fp64. That is exact unless a sum's addends span too many bits, and then integers repeat it.

#include <algorithm>
#include <vector>

#include "kernels/arithmetic/integer_sum.h"
#include "kernels/machine/default_rounding.h"
#include "kernels/machine/wide_vectors.h"
#include "kernels/ops/double_sum.h"
#include "kernels/ops/host.h"
#include "kernels/ops/host_radix.h"

namespace truesum::ops {
namespace {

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

struct Addend {
  int64_t TargetRow(const IndexAddJob& job) const {
    return job.target_rows >> 32 == 0 ? low_bits_of_index : job.index[source_row];
  }

  uint32_t low_bits_of_index;
  uint32_t source_row;
};

// Gives the source's rows whose index is `wanted`, by a radix sort of the indices. Its digits have
// about as many values as there are rows, or fewer.
template <class Wanted>
std::vector<Addend> SortByIndex(const IndexAddJob& job, Wanted wanted) {
  std::vector<Addend> addends;
  addends.reserve(job.source_rows);
  for (uint32_t i = 0; i < job.source_rows; ++i) {
    if (wanted(job.index[i])) addends.push_back({static_cast<uint32_t>(job.index[i]), i});
  }
  const int bits = BitWidth(job.target_rows - 1);
  if (bits == 0) return addends;
  const auto passes = DivideUp(bits, std::clamp(BitWidth(addends.size()), 4, kMostDigitBits));
  const auto digit_bits = static_cast<int>(DivideUp(bits, passes));
  std::vector<Addend> sorted(addends.size());
  const auto key_of = [&](const Addend& addend) { return addend.TargetRow(job); };
  for (int shift = 0; shift < bits; shift += digit_bits) {
    SortByDigit(addends.data(), addends.size(), key_of, shift, digit_bits, sorted.data());
    addends.swap(sorted);
  }
  return addends;
}

// The sums of neighbouring columns of one target row. Their parts lie in arrays of their own, as
// vector code needs them.
template <class Format>
class Strip {
 public:
  static constexpr int64_t kColumns = 1024;

  // Adds the rows of `source` that the addends name, which lie `stride` apart, to `target`.
  void Sum(const Addend* first, const Addend* end, const uint16_t* source, int64_t stride,
           int64_t columns, uint16_t* target) {
    const auto row = [&](const Addend* addend) { return source + addend->source_row * stride; };
    if (end - first == 1) return SumOfTwo(row(first), columns, target);
    Add</*kFirst=*/true>(columns, target, row(first), row(first + 1));
    const Addend* next = first + 2;
    for (; end - next >= 3; next += 3) Add<false>(columns, row(next), row(next + 1), row(next + 2));
    for (; next != end; ++next) Add<false>(columns, row(next));

    const int widest_span = DoubleSum<Format>::WidestSpan(end - first + 1);
    uint16_t inexact = 0;
    for (int64_t i = 0; i < columns; ++i) inexact |= At(i).IsExact(widest_span) ? 0 : 1;
    for (int64_t i = 0; inexact != 0 && i < columns; ++i) {
      if (At(i).IsExact(widest_span)) continue;
      IntegerSum<Format> sum(target[i]);
      for (next = first; next != end; ++next) sum.Add(row(next)[i]);
      uint16_t rounded = 0;
      sum.Round(MakeDivisor(1), &rounded);
      sums_[i] = ToFloat<Format>(rounded);
    }
    for (int64_t i = 0; i < columns; ++i) target[i] = At(i).Round();
  }

 private:
  // Two addends need only fp32, as bounded_sum.h explains.
  static void SumOfTwo(const uint16_t* __restrict row, int64_t columns, uint16_t* target) {
    for (int64_t i = 0; i < columns; ++i)
      target[i] = FromFloat<Format>(ToFloat<Format>(target[i]) + ToFloat<Format>(row[i]));
  }

  DoubleSum<Format> At(int64_t i) const { return {sums_[i], most_[i], least_[i]}; }

  template <bool kFirst, class... Rows>
  void Add(int64_t columns, Rows... rows) {
    for (int64_t i = 0; i < columns; ++i) {
      DoubleSum<Format> sum = kFirst ? DoubleSum<Format>() : At(i);
      (sum.Add(rows[i]), ...);
      sums_[i] = sum.sum;
      most_[i] = sum.most;
      least_[i] = sum.least;
    }
  }

  double sums_[kColumns];
  uint16_t most_[kColumns];
  uint16_t least_[kColumns];
};

// With `kColumns`, the compiler knows how long the rows are.
template <class Format, int64_t kColumns = 0>
void AddGroups(const IndexAddJob& job, const std::vector<Addend>& addends) {
  const int64_t columns = kColumns != 0 ? kColumns : job.columns;
  Strip<Format> strip;
  const Addend* last = addends.data() + addends.size();
  for (const Addend *first = addends.data(), *end = first; first != last; first = end) {
    const int64_t row = first->TargetRow(job);
    while (end != last && end->TargetRow(job) == row) ++end;
    for (int64_t column = 0; column < columns; column += Strip<Format>::kColumns) {
      strip.Sum(first, end, job.source + column, columns,
                std::min(Strip<Format>::kColumns, columns - column),
                job.target + row * columns + column);
    }
  }
}

// Where short rows are about as many as the target's, or more, a sum for each of its elements is
// quicker than sorting them. Only the addends of rows with an inexact sum are grouped.
template <class Format, int64_t kColumns = 0>
void AddShortRows(const IndexAddJob& job) {
  struct Cell : DoubleSum<Format> {
    bool IsExact() const { return DoubleSum<Format>::IsExact(this->WidestSpan(addends + 1)); }
    uint32_t addends = 0;
  };
  const int64_t columns = kColumns != 0 ? kColumns : job.columns;
  std::vector<Cell> cells(job.target_rows * columns);
  std::vector<bool> hard(job.target_rows);
  bool any_hard = false;
  WithDefaultRounding([&] {
    constexpr int64_t kAhead = 32;
    for (int64_t i = 0; i < job.source_rows; ++i) {
      if (i + kAhead < job.source_rows) __builtin_prefetch(&cells[job.index[i + kAhead] * columns]);
      for (int64_t column = 0; column < columns; ++column) {
        Cell& cell = cells[job.index[i] * columns + column];
        cell.Add(job.source[i * columns + column]);
        ++cell.addends;
      }
    }
    for (int64_t i = 0; i < job.target_rows * columns; ++i) {
      if (cells[i].addends == 0) continue;
      cells[i].Add(job.target[i]);
      if (!cells[i].IsExact()) hard[i / columns] = any_hard = true;
    }
  });
  std::vector<Addend> addends;
  if (any_hard) addends = SortByIndex(job, [&](int64_t row) -> bool { return hard[row]; });
  WithDefaultRounding([&] {
    AddGroups<Format, kColumns>(job, addends);
    for (int64_t row = 0; row < job.target_rows; ++row) {
      if (hard[row] || cells[row * columns].addends == 0) continue;
      for (int64_t i = row * columns; i < (row + 1) * columns; ++i)
        job.target[i] = cells[i].Round();
    }
  });
}

template <Type kType>
void AddExactly(const IndexAddJob& job) {
  using Format = FormatOf<kType>;
  constexpr int64_t kShortRow = 8;
  if (job.columns <= kShortRow && job.target_rows * job.columns <= 2 * int64_t{job.source_rows})
    return job.columns == 1 ? AddShortRows<Format, 1>(job) : AddShortRows<Format>(job);
  const std::vector<Addend> addends = SortByIndex(job, [](int64_t /*row*/) { return true; });
  WithDefaultRounding([&] {
    if (job.columns == 1) return AddGroups<Format, 1>(job, addends);
    WithWideVectors([&] { AddGroups<Format>(job, addends); });
  });
}

}  // namespace

void RunOnHost(const IndexAddJob& job) {
  const int64_t* end = job.index + job.source_rows;
  const int64_t* bad = std::find_if(job.index, end, [&](int64_t row) { return !job.InRange(row); });
  *job.bad_index = bad == end ? -1 : bad - job.index;
  if (bad != end || job.source_rows == 0 || job.columns == 0) return;
  const bool bf16 = job.half == Half::kBf16;
  if (!job.atomic) return bf16 ? AddExactly<Type::kBf16>(job) : AddExactly<Type::kFp16>(job);
  WithDefaultRounding(
      [&] { bf16 ? AddAtomically<Half::kBf16>(job) : AddAtomically<Half::kFp16>(job); });
}

}  // namespace truesum::ops
