// index_add on the host. The exact one groups the source's rows by their index, and adds each group
// in fp64. If that may have changed a sum's rounding, integers repeat it.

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

template <Type kType, class Element = typename FormatOf<kType>::Element>
void AddAtomically(Element* to, Element addend) {
  if constexpr (kType == Type::kFp32) {
    Element old = __atomic_load_n(to, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(to, &old,
                                        BitsOfFloat(FloatOfBits(old) + FloatOfBits(addend)),
                                        /*weak=*/true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
  } else {
    AtomicAdd<Scope::kSystem, Atomics::kBest, kType == Type::kBf16 ? Half::kBf16 : Half::kFp16>(
        to, addend);
  }
}

// The rows of one slice.
template <class Element>
struct Slice {
  Slice(const IndexAddJob& job, int64_t slice)
      : target(static_cast<Element*>(job.target) + job.At(slice, 0).target),
        source(static_cast<const Element*>(job.source) + job.At(slice, 0).source),
        row_stride(job.row_stride),
        column_stride(job.inner.stride) {}

  Slice From(int64_t column) const {
    Slice rest = *this;
    rest.target = &Target(0, column);
    rest.source = &Source(0, column);
    return rest;
  }

  Element& Target(int64_t row, int64_t column = 0) const {
    return target[row * row_stride.target + column * column_stride.target];
  }
  const Element& Source(int64_t row, int64_t column = 0) const {
    return source[row * row_stride.source + column * column_stride.source];
  }

  Element* target;
  const Element* source;
  Offsets row_stride;
  Offsets column_stride;
};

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
  using Element = typename Format::Element;
  static constexpr int64_t kColumns = 1024;

  // Adds the source's rows that the addends name to a row of the target.
  void Add(const Addend* first, const Addend* end, const Slice<Element>& slice, int64_t row,
           int64_t columns) {
    const bool dense = columns == 1 || slice.column_stride.target == 1;
    for (int64_t i = 0; !dense && i < columns; ++i) copies_[3][i] = slice.Target(row, i);
    Sum(first, end, slice, columns, dense ? &slice.Target(row) : copies_[3]);
    for (int64_t i = 0; !dense && i < columns; ++i) slice.Target(row, i) = copies_[3][i];
  }

 private:
  void Sum(const Addend* first, const Addend* end, const Slice<Element>& slice, int64_t columns,
           Element* target) {
    const auto row = [&](const Addend* addend, int copy = 0) -> const Element* {
      if (columns == 1 || slice.column_stride.source == 1) return &slice.Source(addend->source_row);
      for (int64_t i = 0; i < columns; ++i) copies_[copy][i] = slice.Source(addend->source_row, i);
      return copies_[copy];
    };
    if (end - first == 1) return SumOfTwo(row(first), columns, target);
    AddRows</*kFirst=*/true>(columns, target, row(first), row(first + 1, 1));
    const Addend* next = first + 2;
    for (; end - next >= 3; next += 3)
      AddRows<false>(columns, row(next), row(next + 1, 1), row(next + 2, 2));
    for (; next != end; ++next) AddRows<false>(columns, row(next));

    const int widest_span = DoubleSum<Format>::WidestSpan(end - first + 1);
    Element inexact = 0;
    for (int64_t i = 0; i < columns; ++i) inexact |= At(i).IsExact(widest_span) ? 0 : 1;
    for (int64_t i = 0; inexact != 0 && i < columns; ++i) {
      if (At(i).IsExact(widest_span) || At(i).RoundsRightly(end - first + 1)) continue;
      IntegerSum<Format> sum(target[i]);
      for (next = first; next != end; ++next) sum.Add(slice.Source(next->source_row, i));
      Element rounded = 0;
      sum.Round(MakeDivisor(1), &rounded);
      sums_[i] = ToFloat<Format>(rounded);
    }
    for (int64_t i = 0; i < columns; ++i) target[i] = At(i).Round();
  }

  // Two addends need only fp32, as bounded_sum.h explains.
  static void SumOfTwo(const Element* __restrict row, int64_t columns, Element* target) {
    for (int64_t i = 0; i < columns; ++i)
      target[i] = FromFloat<Format>(ToFloat<Format>(target[i]) + ToFloat<Format>(row[i]));
  }

  DoubleSum<Format> At(int64_t i) const { return {sums_[i], most_[i], least_[i]}; }

  template <bool kFirst, class... Rows>
  void AddRows(int64_t columns, Rows... rows) {
    for (int64_t i = 0; i < columns; ++i) {
      DoubleSum<Format> sum = kFirst ? DoubleSum<Format>() : At(i);
      (sum.Add(rows[i]), ...);
      sums_[i] = sum.sum;
      most_[i] = sum.most;
      least_[i] = sum.least;
    }
  }

  double sums_[kColumns];
  Element most_[kColumns];
  Element least_[kColumns];
  Element copies_[4][kColumns];  // Of three strided rows of the source, and one of the target.
};

// With `kColumns`, the compiler knows how long a slice is.
template <class Format, int64_t kColumns = 0>
void AddGroups(const IndexAddJob& job, int64_t slice, const std::vector<Addend>& addends) {
  const int64_t columns = kColumns != 0 ? kColumns : job.inner.size;
  Strip<Format> strip;
  const Addend* last = addends.data() + addends.size();
  const Slice<typename Format::Element> whole(job, slice);
  for (const Addend *first = addends.data(), *end = first; first != last; first = end) {
    const int64_t row = first->TargetRow(job);
    while (end != last && end->TargetRow(job) == row) ++end;
    for (int64_t column = 0; column < columns; column += Strip<Format>::kColumns) {
      strip.Add(first, end, whole.From(column), row,
                std::min(Strip<Format>::kColumns, columns - column));
    }
  }
}

// Where short rows are about as many as the target's, or more, a sum for each of its elements is
// quicker than sorting them. Only the addends of rows with an inexact sum are grouped.
template <class Format, int64_t kColumns = 0>
void AddShortRows(const IndexAddJob& job, int64_t slice) {
  const Slice<typename Format::Element> rows(job, slice);
  struct Cell : DoubleSum<Format> {
    bool IsProven() const {
      return this->IsExact(this->WidestSpan(addends + 1)) || this->RoundsRightly(addends + 1);
    }
    uint32_t addends = 0;
  };
  const int64_t columns = kColumns != 0 ? kColumns : job.inner.size;
  std::vector<Cell> cells(job.target_rows * columns);
  std::vector<bool> hard(job.target_rows);
  bool any_hard = false;
  WithDefaultRounding([&] {
    constexpr int64_t kAhead = 32;
    for (int64_t i = 0; i < job.source_rows; ++i) {
      if (i + kAhead < job.source_rows) __builtin_prefetch(&cells[job.index[i + kAhead] * columns]);
      for (int64_t column = 0; column < columns; ++column) {
        Cell& cell = cells[job.index[i] * columns + column];
        cell.Add(rows.Source(i, column));
        ++cell.addends;
      }
    }
    for (int64_t i = 0; i < job.target_rows * columns; ++i) {
      if (cells[i].addends == 0) continue;
      cells[i].Add(rows.Target(i / columns, i % columns));
      if (!cells[i].IsProven()) hard[i / columns] = any_hard = true;
    }
  });
  std::vector<Addend> addends;
  if (any_hard) addends = SortByIndex(job, [&](int64_t row) -> bool { return hard[row]; });
  WithDefaultRounding([&] {
    AddGroups<Format, kColumns>(job, slice, addends);
    for (int64_t row = 0; row < job.target_rows; ++row) {
      if (hard[row] || cells[row * columns].addends == 0) continue;
      for (int64_t column = 0; column < columns; ++column)
        rows.Target(row, column) = cells[row * columns + column].Round();
    }
  });
}

template <class Format>
void AddExactly(const IndexAddJob& job) {
  constexpr int64_t kShortRow = 8;
  const bool scalars = job.inner.size == 1;
  if (job.inner.size <= kShortRow &&
      job.target_rows * job.inner.size <= 2 * int64_t{job.source_rows}) {
    for (int64_t slice = 0; slice < job.slices; ++slice)
      scalars ? AddShortRows<Format, 1>(job, slice) : AddShortRows<Format>(job, slice);
    return;
  }
  const std::vector<Addend> addends = SortByIndex(job, [](int64_t /*row*/) { return true; });
  WithDefaultRounding([&] {
    for (int64_t slice = 0; slice < job.slices; ++slice) {
      scalars ? AddGroups<Format, 1>(job, slice, addends)
              : WithWideVectors([&] { AddGroups<Format>(job, slice, addends); });
    }
  });
}

template <Type kType>
void Add(const IndexAddJob& job) {
  if (!job.atomic) return AddExactly<FormatOf<kType>>(job);
  WithDefaultRounding([&] {
    for (int64_t n = 0; n < job.slices; ++n) {
      const Slice<typename FormatOf<kType>::Element> slice(job, n);
      for (int64_t row = 0; row < job.source_rows; ++row) {
        for (int64_t column = 0; column < job.inner.size; ++column)
          AddAtomically<kType>(&slice.Target(job.index[row], column), slice.Source(row, column));
      }
    }
  });
}

// Vector code needs a long inner axis, even if that takes copies.
IndexAddJob WithLongSlices(IndexAddJob job) {
  constexpr int64_t kLong = 16;
  if (job.inner.size >= kLong || job.outer[0].size < kLong) return job;
  job.slices = job.slices / job.outer[0].size * job.inner.size;
  std::swap(job.inner, job.outer[0]);
  return job;
}

}  // namespace

void RunOnHost(const IndexAddJob& job) {
  const int64_t* end = job.index + job.source_rows;
  const int64_t* bad = std::find_if(job.index, end, [&](int64_t row) { return !job.InRange(row); });
  *job.bad_index = bad == end ? -1 : bad - job.index;
  if (bad != end || job.source_rows == 0 || job.columns() == 0) return;
  const auto narrow = job.type == Type::kBf16 ? Add<Type::kBf16> : Add<Type::kFp16>;
  (job.type == Type::kFp32 ? Add<Type::kFp32> : narrow)(WithLongSlices(job));
}

}  // namespace truesum::ops
