// The code for node sums: it loses nothing, and is as short as the manual says.

#include <gmock/gmock.h>

#include <random>

#include "tests/kernels/device_test.h"
#include "tests/kernels/network/leader.h"
#include "tests/support/typed_data.h"

namespace truesum::test {
namespace {

class Codes : public DeviceTest {
 protected:
  // `scalars` go by member, as bits.
  static void ExpectExact(Leader::Spec spec, const Values32& scalars, const Leader::Addends& at) {
    const FloatType& type = kFloatTypes[static_cast<int>(spec.type)];
    Values32 all_scalars;
    for (const uint32_t bits : scalars)
      spec.scalars.push_back(static_cast<float>(type.ValueOf(bits)));
    for (int node = 0; node < spec.nodes; ++node)
      all_scalars.insert(all_scalars.end(), scalars.begin(), scalars.end());
    Leader leader(spec, at);
    leader.Encode();
    leader.Decode();
    const Values32 sums = leader.Sums();
    Values32 addends(size_t{1} * spec.nodes * spec.members);
    for (size_t i = 0; i < sums.size(); ++i) {
      for (int rank = 0; rank < spec.nodes * spec.members; ++rank)
        addends[rank] = at(rank / spec.members, rank % spec.members, i);
      ASSERT_EQ(sums[i], RationalSum(type, addends, all_scalars, spec.divisor))
          << type.name << ", " << spec.nodes << " nodes of " << spec.members << ", element " << i;
    }
  }
};

// A group that has one very wide sum travels as addends. So each group here repeats few elements of
// the data, and has zeros or neighbours of those in its other places.
TEST_P(Codes, KeepEverySumOfAnyData) {
  for (int seed = 0; seed < 180 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const auto op = static_cast<TypedOp>(seed / 30 % 3);
    const FloatType& type = kFloatTypes[seed % 5];
    const int nodes = std::array{1, 2, 3, 9}[Hash(seed, 0, 0) % 4];
    const int members = std::array{1, 2, 3, 5, 8, 16}[Hash(seed, 0, 1) % 6];
    const TypedData data = {type, op, nodes * members, static_cast<uint64_t>(seed)};
    Values32 scalars = data.Scalars();
    scalars.resize(op == kScaledSum ? members : 0);
    if (op == kScaledSum && seed >= 90) scalars[0] ^= type.sign();
    ExpectExact({device(), static_cast<Type>(seed % 5), nodes, members, 3, {}, data.divisor(), 2},
                scalars, [&](int node, int member, size_t i) -> uint32_t {
                  const int rank = node * members + member;
                  if (i % 4 == 1) return Hash(seed, 1, i) % 2 == 0 ? 0 : type.sign();
                  if (i % 4 == 2) return data.At(rank, i / 8 % 8 + i / 64 * 8) ^ (i & 4 ? 1 : 0);
                  return data.At(
                      rank, i >= 640 ? i : (type.bytes == 4 ? i / 4 % 8 : i / 8 % 8) + i / 64 * 8);
                });
  }
}

// The groups take every width, at every exponent.
TEST_P(Codes, KeepSumsOfEveryWidthAndSize) {
  for (int seed = 0; seed < 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const FloatType& type = kFloatTypes[seed % 5];
    const int nodes = std::array{2, 7, 33}[seed % 3];
    const uint32_t runs = 77 / nodes;
    const Values32 scalars(seed % 2 == 0 ? 0 : 4, type.Nearest(0.3));
    ExpectExact({device(),
                 static_cast<Type>(seed % 5),
                 nodes,
                 4,
                 runs,
                 {},
                 seed % 4 == 0 ? 4 * nodes : 1,
                 1 + seed % 4},
                scalars, [&](int node, int member, size_t i) {
                  const uint64_t own = Hash(seed, node * 4 + member, i);
                  const uint64_t shared = Hash(seed, 1000, i / 64);
                  const uint64_t spread = (1 + (shared >> 40) % 50) << type.fraction_bits;
                  const uint64_t magnitude = shared % type.largest - own % spread;
                  return static_cast<uint32_t>(magnitude > type.largest ? own % 4 : magnitude) |
                         (own >> 63 != 0 ? type.sign() : 0);
                });
  }
}

// Each mean lies on a tie or a hair off it, where the tie times 4,095 takes all of a float's bits.
TEST_P(Codes, AverageTheMostRanks) {
  const FloatType& type = kFloatTypes[1];
  ExpectExact({device(), Type::kFp16, 273, 15, 1, {}, 4095}, {},
              [&](int node, int member, size_t i) {
                const uint32_t below = type.one() + 900 + static_cast<uint32_t>(i / 3);
                const double half_step = 0x1p-11;
                const double firsts[] = {
                    2 * type.ValueOf(below), (static_cast<double>(i % 3) - 1) * 0x1p-24,
                    2 * type.ValueOf(below), 2047 * half_step,
                    4 * half_step,           2 * type.ValueOf(below)};
                const int rank = node * 15 + member;
                return rank < 6 ? type.Nearest(firsts[rank]) : below + (rank < 6 + 1022 ? 1 : 0);
              });
}

double MostBits(int device, Type type, const std::vector<float>& scalars,
                const std::function<double(double normal, size_t element)>& value) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  std::normal_distribution<double> normal;
  const FloatType& format = kFloatTypes[static_cast<int>(type)];
  Leader leader({device, type, 2, 8, 16, scalars}, [&](int, int, size_t i) {
    const double wanted = value(normal(random), i);
    return std::isfinite(wanted) ? format.Nearest(wanted) : format.largest + 1 + i % 2;
  });
  leader.Encode();
  const std::vector<double> bits = leader.Bits();
  return *std::max_element(bits.begin(), bits.end());
}

TEST_P(Codes, AreShortForOrdinaryAndSpecialValues) {
  const auto plain = [](double normal, size_t) { return normal; };
  const auto sparse = [](double normal, size_t i) { return i % 3 == 0 ? normal * 1e-30 : -0.0; };
  const auto broken = [](double normal, size_t i) { return i % 5 == 0 ? normal : NAN; };
  for (const auto& [type, most] : {std::pair{Type::kBf16, 19}, {Type::kFp32, 34}}) {
    const double bits = MostBits(device(), type, {}, plain);
    EXPECT_THAT(bits, testing::AllOf(testing::Gt(most - 3), testing::Lt(most)));
    EXPECT_EQ(MostBits(device(), type, std::vector(8, -0.3F), plain), bits);
    EXPECT_LT(MostBits(device(), type, {}, sparse), most);
    EXPECT_LT(MostBits(device(), type, {}, broken), most);
  }
}

// An aborted transfer can leave anything behind a row's header. ASan and memcheck watch the reads.
TEST_P(Codes, AreReadWithinBoundsWhenDamaged) {
  std::mt19937 random(6);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  for (int type = 0; type < kTypeCount; ++type) {
    Leader leader({device(), static_cast<Type>(type), 3, 1, 2}, [](int, int, size_t) { return 0; });
    for (const uint32_t ones : {0U, 0x7FFFFFF0U}) {
      leader.Encode();
      leader.Damage([&] { return random() | ones; });
      leader.Decode();
    }
    leader.Encode();
    leader.Decode();
    EXPECT_THAT(leader.Sums(), testing::Each(0U));
  }
}

INSTANTIATE_ON_BOTH(Codes);

}  // namespace
}  // namespace truesum::test
