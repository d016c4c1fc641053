// Sort and top-k. The shapes lie on both sides of each size at which a GPU changes its algorithm.

#include "tests/ops/fixture.h"
#include "tests/ops/order_oracle.h"

namespace truesum::test {
namespace {

enum Keys { kNormal, kAnyBits, kSpecials, kEqual, kRising, kKindsOfKeys };

Values32 MakeKeys(truesum_type type, Keys kind, size_t count, uint64_t seed) {
  const FloatType& format = kFloatTypes[type];
  const uint32_t specials[] = {0, format.largest + 1, format.largest + 2, format.nan(), 1};
  Values32 keys(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t random = Hash(seed, 0, i);
    const uint64_t sign = random & format.sign();
    const uint64_t of_kind[] = {sign | (format.one() - (random >> 16) % 600), random,
                                sign | specials[(random >> 16) % 5], format.one(),
                                i * format.largest / count};
    keys[i] = static_cast<uint32_t>(of_kind[kind]) & (format.sign() | format.nan());
  }
  return keys;
}

class Sorts : public OpsTest {
 protected:
  // Gives the rows with each `inner` of them interleaved.
  template <class Values>
  static Values Interleaved(const Values& rows, size_t length, size_t inner) {
    Values values(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const size_t row = i / length;
      values[(row / inner * length + i % length) * inner + row % inner] = rows[i];
    }
    return values;
  }

  static Elements Packed(truesum_type type, const Values32& values) {
    Elements elements;
    for (const uint32_t bits : values) Append(type, bits, &elements);
    return elements;
  }

  // A whole row goes through truesum_sort, unless `top_k` is set.
  static void Check(truesum_type type, const Values32& keys, size_t columns, size_t kept,
                    bool descending, size_t offset = 0, bool top_k = false, size_t inner = 1) {
    const size_t rows = keys.size() / columns;
    SCOPED_TRACE(testing::Message() << "type " << type << ", " << kept << " of " << rows << " x "
                                    << columns << (descending ? ", descending" : ""));
    const Indices expected = SortedColumns(type, keys, columns, kept, descending);
    Values32 expected_values(expected.size());
    for (size_t i = 0; i < expected.size(); ++i)
      expected_values[i] = keys[i / kept * columns + expected[i]];

    const size_t halves = HalvesOf(type);
    const Elements given = Packed(type, Interleaved(keys, columns, inner));
    const GuardedBuffer input = Upload(given, offset * halves % 8);
    const IndexBuffer indices(device(), expected.size());
    for (int64_t* wanted : {indices.data(), static_cast<int64_t*>(nullptr)}) {
      const GuardedBuffer output(device(), expected.size() * halves, offset * 3 * halves % 8);
      ASSERT_SUCCEEDS(Run([&](const truesum_where* where) {
        if (inner > 1) {
          return truesum_top_k_along(type, input.data(), rows / inner, columns, inner, kept,
                                     descending, output.data(), wanted, where);
        }
        return top_k || kept != columns ? truesum_top_k(type, input.data(), rows, columns, kept,
                                                        descending, output.data(), wanted, where)
                                        : truesum_sort(type, input.data(), rows, columns,
                                                       descending, output.data(), wanted, where);
      }));
      ASSERT_TRUE(SameBits(output.Read(), Packed(type, Interleaved(expected_values, kept, inner))))
          << (wanted ? "with" : "no") << " indices";
      ASSERT_TRUE(output.GuardsIntact());
    }
    ASSERT_TRUE(indices.Read() == Interleaved(expected, kept, inner));
    ASSERT_TRUE(SameBits(input.Read(), given));
  }

  // The seed picks the direction and the alignment, and the 16-bit type. fp32 follows.
  static void CheckKind(Keys kind, size_t rows, size_t columns, size_t kept, uint64_t seed,
                        size_t inner = 1) {
    SCOPED_TRACE(testing::Message() << "keys of kind " << kind << ", seed " << seed);
    const uint64_t choices = Hash(seed, 1, kind);
    for (const truesum_type type : {kHalfTypes[choices & 1], kSortedTypes[2]}) {
      Check(type, MakeKeys(type, kind, rows * inner * columns, seed), columns, kept,
            (choices & 2) != 0, choices >> 2 & 7, false, inner);
    }
  }

  static void CheckEveryKind(size_t rows, size_t columns, size_t kept) {
    for (int kind = 0; kind < kKindsOfKeys; ++kind)
      CheckKind(static_cast<Keys>(kind), rows, columns, kept, columns + kept);
  }
};

TEST_P(Sorts, OrderAllPatterns) {
  Values32 keys(2 << 16);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = static_cast<uint16_t>(i * 40503);
  for (const truesum_type type : kHalfTypes) {
    for (const bool descending : {false, true}) {
      Check(type, keys, keys.size(), keys.size(), descending);
      Check(type, keys, 1 << 16, 2000, descending);
      Check(type, keys, 256, 256, descending);
    }
  }
}

TEST_P(Sorts, SortShortRows) {
  for (const size_t columns : {1, 2, 3, 31, 64, 65, 200, 512, 513, 1024, 1025, 2049, 4096})
    CheckEveryKind(2 + 1000 / columns, columns, columns);
}

TEST_P(Sorts, SortLongRows) {
  CheckEveryKind(3, 4097, 4097);
  CheckEveryKind(2, 20001, 20001);
  CheckKind(kAnyBits, 2, 140'000, 140'000, 1);
}

TEST_P(Sorts, KeepTheOrderOfZerosAndNansInVeryLongRows) {
  CheckKind(kSpecials, 1, 530'001, 530'001, 2);
}

TEST_P(Sorts, GiveTheFirstKOfTheSort) {
  for (const size_t k : {1, 50, 65, 2048, 2049}) CheckEveryKind(2, 9001, k);
  CheckEveryKind(70, 100, 8);
  CheckEveryKind(1, 50'257, 1);
}

TEST_P(Sorts, SelectALargeKFromLongRows) {
  for (const size_t k : {2049, 4097}) CheckEveryKind(2, 20'001, k);
}

TEST_P(Sorts, TakeInterleavedRows) {
  for (const auto& [columns, kept] :
       {std::pair(7, 7), {600, 9}, {4100, 30}, {4100, 4100}, {7001, 2100}})
    CheckKind(kAnyBits, 2, columns, kept, columns + kept, /*inner=*/3);
}

TEST_P(Sorts, TakeAKOfNothingOrOfTheWholeRow) {
  for (const size_t columns : {7, 5000}) {
    const Values32 keys = MakeKeys(TRUESUM_BF16, kAnyBits, 3 * columns, 3);
    for (const size_t k : {size_t{0}, columns})
      Check(TRUESUM_BF16, keys, columns, k, true, 0, true);
  }
}

TEST_P(Sorts, TakeEmptyInputs) {
  for (const size_t rows : {0, 5}) {
    ASSERT_SUCCEEDS(Run([&](const truesum_where* where) {
      return truesum_sort(TRUESUM_FP16, nullptr, rows, 5 - rows, 0, nullptr, nullptr, where);
    }));
  }
}

TEST_P(Sorts, MatchTheOracleOnSeededShapes) {
  for (uint64_t seed = 0; seed < (device() == kHost ? 30 : 300); ++seed) {
    const size_t columns = 1 + Hash(seed, 2, 0) % (size_t{2} << seed % 16);
    const size_t kept = seed % 3 == 0 ? columns : 1 + Hash(seed, 2, 1) % columns / (1 + seed % 50);
    CheckKind(static_cast<Keys>(seed % kKindsOfKeys), 1 + seed % 4, columns, kept, seed);
  }
}

INSTANTIATE_ON_BOTH(Sorts);

// The host has one algorithm for all sizes.
class LargeSorts : public Sorts {};

TEST_P(LargeSorts, MatchTheOracle) {
  CheckEveryKind(1, 1'500'001, 1'500'001);
  CheckEveryKind(2, 600'001, 100'000);
  CheckKind(kNormal, 1, 600'001, 600'001, 7, /*inner=*/2);
  CheckEveryKind(2, 600'001, 600'001);
  CheckEveryKind(2, 600'001, 300'000);
  CheckEveryKind(1, 3'000'001, 3);
  CheckKind(kNormal, 1, 3'000'001, 2048, 4);
  CheckKind(kNormal, 600, 9001, 9001, 5);
  CheckKind(kNormal, 70'000, 40, 40, 6);
}

INSTANTIATE_TEST_SUITE_P(Gpu, LargeSorts, testing::Values(0));

}  // namespace
}  // namespace truesum::test
