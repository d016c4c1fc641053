#include <numeric>
#include <random>

#include "tests/ops/fixture.h"
#include "tests/support/float_environment.h"

namespace truesum::test {
namespace {

struct Addition {
  // Row r of the target gets counts[r] addends, in a shuffled order. In a row, each column is a sum
  // of another kind; see TypedData.
  Addition(truesum_type type, const std::vector<int>& counts, size_t columns, uint64_t seed,
           bool small_integers = false)
      : type(type), rows(counts.size()), columns(columns) {
    std::vector<std::pair<uint64_t, std::pair<int, int>>> addends;
    const auto append = [&](int row, int term, Elements* to) {
      const TypedData data = {kFloatTypes[type], kPlainSum, counts[row] + 1, seed, small_integers};
      for (size_t i = 0; i < columns; ++i) Append(type, data.At(term, row * columns + i), to);
    };
    for (int row = 0; row < static_cast<int>(rows); ++row) {
      append(row, 0, &target);
      for (int term = 1; term <= counts[row]; ++term)
        addends.push_back({Hash(seed, row, term), {row, term}});
    }
    std::sort(addends.begin(), addends.end());
    for (const auto& addend : addends) {
      index.push_back(addend.second.first);
      append(addend.second.first, addend.second.second, &source);
    }
  }

  // One cell.
  Addition(truesum_type type, uint16_t old, const Elements& addends)
      : type(type), rows(1), columns(1), target{old}, index(addends.size()), source(addends) {}

  Elements Expected() const {
    std::vector<Values32> sums(rows * columns);
    for (size_t i = 0; i < index.size() * columns; ++i)
      sums[index[i / columns] * columns + i % columns].push_back(BitsAt(type, source, i));
    Elements expected;
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i].push_back(BitsAt(type, target, i));
      Append(type, sums[i].size() > 1 ? RationalSum(kFloatTypes[type], sums[i]) : sums[i][0],
             &expected);
    }
    return expected;
  }

  // Adds pairs that cancel to the rows that are named, until the source has so many rows.
  void PadTo(size_t source_rows) {
    for (size_t named = index.size(), i = 0; index.size() < source_rows; ++i) {
      const int64_t row = index[i % 3 == 0 ? i % named : 0];
      for (const uint32_t sign : {0U, kFloatTypes[type].sign()}) {
        index.push_back(row);
        for (size_t column = 0; column < columns; ++column)
          Append(type, sign | Hash(1, column, i) % kFloatTypes[type].largest, &source);
      }
    }
  }

  truesum_type type;
  size_t rows;
  size_t columns;
  Elements target;
  Indices index;
  Elements source;
};

// A layout of a tensor whose rows lie along `dim`. That of seed 0 is dense and row-major.
struct Strided {
  Strided(const std::vector<size_t>& sizes, size_t dim, uint64_t seed)
      : sizes(sizes), dim(dim), strides(sizes.size()) {
    std::vector<size_t> axes(sizes.size());
    std::iota(axes.rbegin(), axes.rend(), 0);
    if (seed != 0) std::shuffle(axes.begin(), axes.end(), std::mt19937(seed));
    for (const size_t axis : axes) {
      strides[axis] = room *= seed != 0 && Hash(seed, 9, axis) % 3 == 0 ? 2 : 1;
      room *= sizes[axis];
    }
  }

  Elements Spread(truesum_type type, const Elements& rows) const {
    const size_t halves = HalvesOf(type);
    Elements spread(room * halves, 0xFFF5);
    for (size_t i = 0; i < rows.size(); ++i) {
      size_t rest = i / halves;
      size_t at = 0;
      for (size_t axis = sizes.size(); axis-- > 0;) {
        if (axis == dim) continue;
        at += rest % sizes[axis] * strides[axis];
        rest /= sizes[axis];
      }
      spread[(at + rest * strides[dim]) * halves + i % halves] = rows[i];
    }
    return spread;
  }

  std::vector<size_t> sizes;
  size_t dim;
  std::vector<size_t> strides;
  size_t room = 1;
};

class IndexAdds : public OpsTest {
 protected:
  static Elements Add(const Addition& addition, bool atomic = false, size_t offset = 0,
                      int64_t expected_bad_index = -1) {
    const GuardedBuffer target = Upload(addition.target, offset * HalvesOf(addition.type));
    const GuardedBuffer source = Upload(addition.source);
    const IndexBuffer index(device(), addition.index);
    const IndexBuffer bad_index(device(), 1);
    const truesum_status status = Run(
        [&](const truesum_where* where) {
          return truesum_index_add(addition.type, target.data(), addition.rows, addition.columns,
                                   index.data(), source.data(), addition.index.size(), atomic,
                                   where);
        },
        bad_index.data());
    const bool fails = device() == kHost && expected_bad_index >= 0;
    EXPECT_EQ(status, fails ? TRUESUM_INVALID_ARGUMENT : TRUESUM_SUCCESS)
        << truesum_ops_last_error();
    EXPECT_TRUE(device() == kHost || bad_index.Read()[0] == expected_bad_index);
    EXPECT_TRUE(target.GuardsIntact());
    return target.Read();
  }
};

// A GPU cuts a row's addends into runs of 128, and reads whole vectors where it can.
TEST_P(IndexAdds, RoundOnceAndLeaveOtherRowsAlone) {
  const std::vector<int> counts = {3, 0, 1, 2, 4, 5, 0, 16, 127, 128, 129, 700};
  for (const truesum_type type : kSortedTypes) {
    for (const size_t columns : {1, 7, 64, 67}) {
      const Addition addition(type, counts, columns, columns);
      const Elements expected = addition.Expected();
      for (const size_t offset : {0, 1})
        EXPECT_TRUE(SameBits(Add(addition, false, offset), expected)) << type << " " << columns;
    }
  }
}

TEST_P(IndexAdds, MatchTheOracleOnSeededShapes) {
  for (uint64_t seed = 0; seed < (device() == kHost ? 6 : 40); ++seed) {
    std::vector<int> counts(1 + Hash(seed, 0, 0) % 600);
    for (size_t i = 0; i < counts.size(); ++i) counts[i] = static_cast<int>(Hash(seed, 1, i) % 8);
    const Addition addition(kSortedTypes[seed % 3], counts, 4 + 4 * (seed % 5), seed);
    ASSERT_TRUE(SameBits(Add(addition), addition.Expected())) << "seed " << seed;
  }
}

// The host adds strips of 1,024 columns, and has a way of its own for many scalars.
TEST_P(IndexAdds, TakeWideRowsAndSparseOrDenseScalars) {
  for (const truesum_type type : kSortedTypes) {
    const Addition wide(type, {1, 2, 0, 6}, 2051, 5);
    EXPECT_TRUE(SameBits(Add(wide), wide.Expected()));
    for (const size_t gap : {1, 50}) {
      std::vector<int> counts(300 * gap);
      for (size_t i = 0; i < counts.size(); i += gap) counts[i] = static_cast<int>(i / gap % 7);
      const Addition scalars(type, counts, 1, gap);
      EXPECT_TRUE(SameBits(Add(scalars), scalars.Expected())) << type << " " << gap;
    }
  }
}

// A GPU groups over 1,024 rows in several kernels, and hashes them if the target has many more.
TEST_P(IndexAdds, TakeManyRowsIntoDenseAndSparseTargets) {
  for (const size_t gap : {1, 60}) {
    for (const size_t named : {100, 700}) {
      std::vector<int> counts(named * gap);
      for (size_t i = 0; i < named; ++i) counts[i * gap] = i == 5 ? 300 : static_cast<int>(i % 7);
      const Addition addition(kSortedTypes[(gap + named) % 3], counts, 4, gap);
      EXPECT_TRUE(SameBits(Add(addition), addition.Expected())) << gap << " " << named;
    }
  }
}

// A GPU has a way of its own for so many short rows. Half of the targets have no -0 or NaN.
TEST_P(IndexAdds, TakeVeryManyShortRowsThatCancel) {
  std::vector<int> counts(2000);
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = static_cast<int>(i % 5);
  for (uint64_t seed = 0; seed < (device() == kHost ? 3 : 12); ++seed) {
    Addition addition(kSortedTypes[seed % 3], counts, 1 + seed / 3 % 2, seed);
    for (uint16_t& half : addition.target) half = seed < 6 ? half : (half & 0xBFFF) | 1;
    const Elements expected = addition.Expected();
    Addition padded = addition;
    padded.PadTo(300'000);
    const Elements sums = Add(padded);
    const uint32_t minus_zero = kFloatTypes[addition.type].sign();
    for (size_t i = 0; i < addition.rows * addition.columns; ++i) {
      const uint32_t bits = BitsAt(addition.type, expected, i);
      const bool named = counts[i / addition.columns] != 0;
      const uint32_t sum = BitsAt(addition.type, sums, i);
      ASSERT_TRUE(sum == bits || (named && bits == minus_zero && sum == 0)) << seed << " " << i;
    }
    padded.index[299'000] = -1;
    EXPECT_TRUE(SameBits(Add(padded, false, 0, 299'000), addition.target));
  }
}

TEST_P(IndexAdds, KeepMinusZeroAmongVeryManyScalarsOnlyIfAllAre) {
  Addition addition(TRUESUM_BF16, 0x8000, Elements(300'000, 0x8000));
  EXPECT_EQ(Add(addition)[0], 0x8000);
  addition.source[77] = 0;
  EXPECT_EQ(Add(addition)[0], 0);
}

TEST_P(IndexAdds, SettleLongGroupsOfWideRowsThatCancel) {
  for (const truesum_type type : kSortedTypes) {
    Addition addition(type, {3, 0, 2}, 40, type);
    addition.PadTo(2000);
    EXPECT_TRUE(SameBits(Add(addition), addition.Expected())) << type;
  }
}

// The rows have three axes. Each tensor lies in its own order of axes, and with gaps.
TEST_P(IndexAdds, TakeSeededStrides) {
  for (uint64_t seed = 0; seed < (device() == kHost ? 30 : 90); ++seed) {
    const size_t dim = seed % 4;
    const bool atomic = seed % 5 == 0;
    std::vector<size_t> sizes = {1 + Hash(seed, 0, 0) % 3, 1 + Hash(seed, 0, 1) % 2,
                                 8 * (seed % 3) + seed % 2};
    const Addition addition(kSortedTypes[seed / 4 % 3], {2, 0, atomic || seed % 7 > 1 ? 5 : 200, 1},
                            sizes[0] * sizes[1] * sizes[2], seed, atomic);
    const auto sizes_with = [&](size_t rows) {
      std::vector<size_t> all = sizes;
      all.insert(all.begin() + static_cast<int64_t>(dim), rows);
      return all;
    };
    const Strided to(sizes_with(addition.rows), dim, seed % 2 == 0 ? 0 : seed);
    const Strided from(sizes_with(addition.index.size()), dim, seed % 3 == 0 ? 0 : seed + 1);
    const GuardedBuffer target = Upload(to.Spread(addition.type, addition.target));
    const GuardedBuffer source = Upload(from.Spread(addition.type, addition.source));
    const IndexBuffer index(device(), addition.index);
    ASSERT_SUCCEEDS(Run([&](const truesum_where* where) {
      return truesum_index_add_strided(addition.type, 4, dim, target.data(), addition.rows,
                                       to.strides.data(), index.data(), source.data(),
                                       from.sizes.data(), from.strides.data(), atomic, where);
    }));
    ASSERT_TRUE(SameBits(target.Read(), to.Spread(addition.type, addition.Expected()))) << seed;
    ASSERT_TRUE(target.GuardsIntact());
  }
}

// The large addends make a tie, which the least one breaks. Somewhere fp64 begins to lose it.
TEST_P(IndexAdds, BreakTiesByAnAddendAtAnyDistance) {
  constexpr size_t kColumns = 70;
  Addition addition(TRUESUM_BF16, {0}, kColumns, 0);
  addition.target.assign(kColumns, 0x3F80);
  addition.index.assign(257, 0);
  addition.source.assign(256 * kColumns, 0x3F80);
  for (size_t i = 0; i < kColumns; ++i) addition.source.push_back(0x3F00 - (i << 7));
  EXPECT_TRUE(SameBits(Add(addition), Elements(kColumns, 0x4381)));
  for (size_t i = 0; i < kColumns; ++i) {
    Elements addends(256, 0x3F80);
    addends.push_back(0x3F00 - (i << 7));
    EXPECT_EQ(Add({TRUESUM_BF16, 0x3F80, addends})[0], 0x4381) << i;
  }
}

TEST_P(IndexAdds, AddToEveryPattern) {
  for (const truesum_type type : kHalfTypes) {
    Addition addition(type, {0}, 1 << 16, 0);
    std::iota(addition.target.begin(), addition.target.end(), 0);
    addition.index = {0};
    addition.source.assign(1 << 16, 0x8000);
    Elements expected = addition.target;
    for (uint16_t& bits : expected) {
      if ((bits & 0x7FFFU) > kFloatTypes[type].largest + 1) bits = 0x7FFF;
    }
    EXPECT_TRUE(SameBits(Add(addition), expected));
  }
}

TEST_P(IndexAdds, CountPastWhereAnAccumulatorStalls) {
  const FloatType& bf16 = kFloatTypes[TRUESUM_BF16];
  const Addition ones(TRUESUM_BF16, 0, Elements(1000, bf16.one()));
  EXPECT_EQ(bf16.ValueOf(Add(ones)[0]), 1000);
  EXPECT_EQ(bf16.ValueOf(Add(ones, /*atomic=*/true)[0]), 256);
}

TEST_P(IndexAdds, FindTheLeastValueBeneathSumsThatOverflow) {
  for (const size_t each : {20, 40'000}) {
    Elements addends(2 * each, 0x7F7F);
    std::fill_n(addends.begin(), each, 0xFF7F);
    EXPECT_EQ(Add({TRUESUM_BF16, 1, addends})[0], 1);
  }
}

TEST_P(IndexAdds, GiveMinusZeroOnlyIfAllAre) {
  for (const size_t count : {2, 300}) {
    EXPECT_EQ(Add({TRUESUM_FP16, 0x8000, Elements(count, 0x8000)})[0], 0x8000);
    EXPECT_EQ(Add({TRUESUM_FP16, 0, Elements(count, 0x8000)})[0], 0);
  }
}

TEST_P(IndexAdds, AreExactAtomicallyWhereNoAdditionRounds) {
  for (const truesum_type type : kSortedTypes) {
    for (const size_t columns : {5, 64}) {
      const Addition addition(type, {3, 0, 7, 1, 6}, columns, 1, /*small_integers=*/true);
      EXPECT_TRUE(SameBits(Add(addition, /*atomic=*/true), addition.Expected()));
    }
  }
}

TEST_P(IndexAdds, IgnoreTheCallersFloatEnvironment) {
  const Addition addition(TRUESUM_BF16, {1, 1}, 500, 2);
  const Elements expected = addition.Expected();
  const OddFloatEnvironment environment(FE_UPWARD);
  for (const bool atomic : {false, true}) EXPECT_TRUE(SameBits(Add(addition, atomic), expected));
  EXPECT_TRUE(environment.IsInForce());
}

TEST_P(IndexAdds, ReportTheFirstBadIndexAndAddNothing) {
  for (const int64_t bad : {int64_t{-1}, int64_t{3}, int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
    Addition addition(TRUESUM_BF16, {200, 1, 400}, 8, 3);
    addition.index[300] = addition.index[301] = addition.index[600] = bad;
    for (const bool atomic : {false, true})
      EXPECT_TRUE(SameBits(Add(addition, atomic, 0, 300), addition.target));
    EXPECT_TRUE(device() != kHost ||
                truesum_ops_last_error() == "index[300] is " + std::to_string(bad) +
                                                ", out of range for a target of 3 rows");
  }
}

TEST_P(IndexAdds, TakeEmptyInputs) {
  for (const bool atomic : {false, true}) {
    const Addition no_addends(TRUESUM_BF16, {0, 0}, 8, 4);
    EXPECT_TRUE(SameBits(Add(no_addends, atomic), no_addends.target));
    EXPECT_TRUE(Add({TRUESUM_BF16, {200, 3}, 0, 4}, atomic).empty());
    Addition no_rows(TRUESUM_BF16, {}, 1, 4);
    EXPECT_TRUE(Add(no_rows, atomic).empty());
    for (const size_t count : {1, 300'000}) {
      no_rows.index.assign(count, 0);
      no_rows.source.assign(count, 0);
      EXPECT_TRUE(Add(no_rows, atomic, 0, 0).empty());
    }
  }
}

INSTANTIATE_ON_BOTH(IndexAdds);

}  // namespace
}  // namespace truesum::test
