// The order-free accumulator, against its definition and the exact sum.

#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "tests/ops/float_buffer.h"
#include "tests/support/float_environment.h"

namespace truesum::test {
namespace {

constexpr size_t kWords = TRUESUM_ACCUMULATOR_BYTES / sizeof(uint32_t);
constexpr const FloatType& kFp32 = kFloatTypes[TRUESUM_FP32];

// Each addend is cut to the unit that the largest one's bin sets, and their sum is rounded once.
uint32_t DefinedSum(const FloatType& type, Values32 addends) {
  int top_bin = 0;
  for (const uint32_t bits : addends) {
    const double value = type.ValueOf(bits);
    if (std::isfinite(value) && value != 0)
      top_bin = std::max(top_bin, (std::ilogb(value) + 149) / 14);
  }
  const double unit = std::ldexp(1, 14 * (top_bin - 2) - 149);
  for (uint32_t& bits : addends) {
    const double value = type.ValueOf(bits);
    if (std::isfinite(value)) bits = type.Nearest(std::trunc(value / unit) * unit);
  }
  addends.push_back(0);  // A sum is never -0.
  return RationalSum(type, addends);
}

// Addends that follow each other.
struct Addends {
  Addends(truesum_type of_type, size_t rows, size_t columns, uint64_t seed)
      : type(of_type), count(rows), elements(columns) {
    const TypedData data = {kFloatTypes[type], kPlainSum, static_cast<int>(count), seed};
    for (size_t i = 0; i < count * elements; ++i)
      values.push_back(data.At(static_cast<int>(i / elements), i % elements));
  }

  Values32 Column(size_t element) const {
    Values32 column;
    for (size_t i = element; i < values.size(); i += elements) column.push_back(values[i]);
    return column;
  }

  Values32 DefinedSums() const {
    Values32 sums;
    for (size_t i = 0; i < elements; ++i) sums.push_back(DefinedSum(kFloatTypes[type], Column(i)));
    return sums;
  }

  truesum_type type;
  size_t count;
  size_t elements;
  Values32 values;
};

class Accumulators : public OpsTest {
 protected:
  // Its memory starts as junk.
  truesum_accumulator New(size_t elements) {
    return {memories_.emplace_back(device(), kWords * elements).data(), elements, 0};
  }

  void TearDown() override {
    for (const auto& memory : memories_) memory.Read();  // That checks the guards.
  }

  static truesum_status Add(truesum_type type, truesum_accumulator* to, const void* input,
                            size_t addends = 1, size_t stride = 0) {
    return Run([&](const truesum_where* where) {
      return truesum_accumulate(type, to, &input, 1, addends, stride, where);
    });
  }

  static truesum_status Merge(truesum_accumulator* into, const truesum_accumulator& from) {
    return Run(
        [&](const truesum_where* where) { return truesum_accumulator_merge(into, &from, where); });
  }

  static Values32 Round(truesum_type type, const truesum_accumulator& accumulator) {
    const FloatBuffer output(device(), type, Values32(accumulator.elements, 1));
    const truesum_status status = Run([&](const truesum_where* where) {
      return truesum_accumulator_round(type, &accumulator, output.At(0), where);
    });
    EXPECT_EQ(status, TRUESUM_SUCCESS) << truesum_ops_last_error();
    return output.Read();
  }

  Values32 Sum(const Addends& addends, truesum_type output_type) {
    const FloatBuffer input(device(), addends.type, addends.values);
    truesum_accumulator sum = New(addends.elements);
    EXPECT_EQ(Add(addends.type, &sum, input.At(0), addends.count), TRUESUM_SUCCESS);
    return Round(output_type, sum);
  }

  // Deals the addends out in a random order. Some accumulators may get none.
  std::vector<truesum_accumulator> Deal(const Addends& addends, std::mt19937_64* random) {
    const FloatBuffer input(device(), addends.type, addends.values);
    std::vector<truesum_accumulator> parts(1 + (*random)() % 6);
    for (truesum_accumulator& part : parts) part = New(addends.elements);
    std::vector<size_t> order(addends.count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), *random);
    for (const size_t row : order) {
      truesum_accumulator* to = &parts[(*random)() % parts.size()];
      EXPECT_EQ(Add(addends.type, to, input.At(row * addends.elements)), TRUESUM_SUCCESS);
    }
    return parts;
  }

 private:
  std::deque<TypedBuffer<uint32_t>> memories_;
};

TEST_P(Accumulators, GiveTheDefinedSumInAnyOrderAndMerging) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    std::mt19937_64 random(seed);
    const Addends addends(kGradientTypes[seed % 3], 1 + random() % 20, 1 + random() % 1500, seed);
    const Values32 expected = addends.DefinedSums();
    ASSERT_EQ(Sum(addends, addends.type), expected) << "seed " << seed;
    std::vector<truesum_accumulator> parts = Deal(addends, &random);
    for (; parts.size() > 1; parts.pop_back())
      ASSERT_SUCCEEDS(Merge(&parts[random() % (parts.size() - 1)], parts.back()));
    ASSERT_EQ(parts[0].addends, addends.count);
    ASSERT_EQ(Round(addends.type, parts[0]), expected) << "seed " << seed;
  }
}

TEST_P(Accumulators, GiveTheSameSumThroughScalesAndIntegers) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    const Addends addends(kGradientTypes[seed % 3], 1 + random() % 20, 1 + random() % 1500, seed);
    const size_t elements = addends.elements;
    const std::vector<truesum_accumulator> ranks = Deal(addends, &random);
    std::vector<uint8_t> largest(elements);
    for (const truesum_accumulator& rank : ranks) {
      const TypedBuffer<uint8_t> own(device(), elements);
      ASSERT_SUCCEEDS(Run([&](const truesum_where* at) {
        return truesum_accumulator_scales(&rank, own.data(), at);
      }));
      std::transform(largest.begin(), largest.end(), own.Read().begin(), largest.begin(),
                     [](uint8_t a, uint8_t b) { return std::max(a, b); });
    }
    const TypedBuffer<uint8_t> scales(device(), largest);
    std::vector<int64_t> sums(elements);
    for (const truesum_accumulator& rank : ranks) {
      const TypedBuffer<int64_t> own(device(), elements);
      ASSERT_SUCCEEDS(Run([&](const truesum_where* at) {
        return truesum_accumulator_integers(&rank, scales.data(), own.data(), at);
      }));
      std::transform(sums.begin(), sums.end(), own.Read().begin(), sums.begin(), std::plus<>());
    }
    const TypedBuffer<int64_t> integers(device(), sums);
    const FloatBuffer output(device(), addends.type, Values32(elements));
    ASSERT_SUCCEEDS(Run([&](const truesum_where* at) {
      return truesum_round_integers(addends.type, integers.data(), scales.data(), elements,
                                    output.At(0), at);
    }));
    ASSERT_EQ(output.Read(), addends.DefinedSums()) << "seed " << seed;
  }
}

TEST_P(Accumulators, StayWithinTheirBoundOfTheExactSum) {
  for (const truesum_type type : kGradientTypes) {
    const Addends addends(type, 40, 2000, 7);
    const Values32 sums = Sum(addends, TRUESUM_FP32);
    for (size_t i = 0; i < addends.elements; ++i) {
      Values32 terms;
      double largest = 0;
      for (const uint32_t bits : addends.Column(i)) {
        const double value = kFloatTypes[type].ValueOf(bits);
        terms.push_back(kFp32.Nearest(value));
        largest = std::max(largest, std::abs(value));
      }
      const double exact = kFp32.ValueOf(RationalSum(kFp32, terms));
      const double sum = kFp32.ValueOf(sums[i]);
      ASSERT_EQ(std::isnan(sum), std::isnan(exact)) << i;
      if (std::isnan(sum) || sum == exact) continue;
      // Both sides have been rounded to fp32.
      ASSERT_LE(std::abs(sum - exact), 40 * 0x1p-28 * largest + 0x1p-23 * std::abs(exact)) << i;
    }
  }
}

TEST_P(Accumulators, AreMoreAccurateThanFp32OnHeavyTails) {
  Addends addends(TRUESUM_BF16, 64, 2000, 0);
  for (size_t i = 0; i < addends.values.size(); ++i) {
    addends.values[i] =
        Data{Pattern::kGradients, 64, 3}.At(static_cast<int>(i / addends.elements), i % 2000);
  }
  const Values32 sums = Sum(addends, TRUESUM_FP32);
  double ours = 0;
  double in_order = 0;
  for (size_t i = 0; i < addends.elements; ++i) {
    float running = 0;
    long double exact = 0;
    for (const uint32_t bits : addends.Column(i)) {
      running += FromBf16(bits);
      exact += FromBf16(bits);
    }
    ours += std::pow(static_cast<double>(kFp32.ValueOf(sums[i]) - exact), 2);
    in_order += std::pow(static_cast<double>(running - exact), 2);
  }
  EXPECT_LT(ours, in_order);
}

TEST_P(Accumulators, TakeTheirLimitOfTheLargestDigitsAndRefuseMore) {
  constexpr size_t kMost = TRUESUM_ACCUMULATOR_ADDENDS;
  // One of these has a top digit of 14 ones, and the last two overflow fp32 on the way.
  Addends addends(TRUESUM_FP32, kMost, 16, 0);
  for (size_t i = 0; i < addends.values.size(); ++i) {
    const uint32_t element = i % 16;
    const uint32_t sign = (element < 14 ? element : i / 16 * 2 / kMost) % 2 << 31;
    addends.values[i] = sign | (element < 14 ? (100 + element) << 23 | 0x7FFFFF : kFp32.largest);
  }
  const FloatBuffer input(device(), TRUESUM_FP32, addends.values);
  truesum_accumulator sum = New(16);
  truesum_accumulator one = New(16);
  ASSERT_SUCCEEDS(Add(TRUESUM_FP32, &sum, input.At(0), kMost));
  ASSERT_SUCCEEDS(Add(TRUESUM_FP32, &one, input.At(0)));
  EXPECT_TRUE(Refused(Add(TRUESUM_FP32, &sum, input.At(0)), TRUESUM_UNSUPPORTED, "at most 32768"));
  EXPECT_TRUE(Refused(Merge(&one, sum), TRUESUM_UNSUPPORTED, "not 1 and 32768 more"));
  EXPECT_EQ(Round(TRUESUM_FP32, sum), addends.DefinedSums());

  // This is what a graph's replays do, which nothing counts.
  sum.addends = 1;
  ASSERT_SUCCEEDS(Add(TRUESUM_FP32, &sum, input.At(0), kMost - 1));
  const Values32 past = Round(TRUESUM_FP32, sum);
  for (size_t i = 0; i < 14; ++i) {
    const uint32_t right = kFp32.Nearest((2 * kMost - 1) * kFp32.ValueOf(addends.values[i]));
    EXPECT_TRUE(past[i] == right || past[i] == kFp32.nan()) << i;
  }
  EXPECT_NE(std::count(past.begin(), past.end(), kFp32.nan()), 0);
}

TEST_P(Accumulators, TakeManyStridedInputsInOneCall) {
  const Addends addends(TRUESUM_BF16, 3, 40000, 1);
  const FloatBuffer input(device(), TRUESUM_BF16, addends.values);
  truesum_accumulator whole = New(addends.elements);
  std::vector<truesum_accumulator> pieces;
  std::vector<const void*> inputs;
  for (size_t first = 0; first < addends.elements; first += pieces.back().elements) {
    const uint64_t random = Hash(1, 0, pieces.size());
    const size_t wanted = random % 5 == 0 ? 0 : random % (random % 7 == 0 ? 2500 : 40);
    pieces.push_back({static_cast<uint32_t*>(whole.memory) + kWords * first,
                      std::min(wanted, addends.elements - first), 0});
    inputs.push_back(input.At(first));
  }
  ASSERT_GT(pieces.size(), 128);  // They need several kernels.
  ASSERT_SUCCEEDS(Run([&](const truesum_where* where) {
    return truesum_accumulate(TRUESUM_BF16, pieces.data(), inputs.data(), pieces.size(), 3,
                              addends.elements, where);
  }));
  whole.addends = pieces.back().addends;
  EXPECT_EQ(Round(TRUESUM_BF16, whole), addends.DefinedSums());
}

TEST_P(Accumulators, MixTypesAndIgnoreTheFloatingPointEnvironment) {
  const FloatBuffer bf16(device(), TRUESUM_BF16, {0x3F80, 0x0001});
  const FloatBuffer fp16(device(), TRUESUM_FP16, {0x1C00, 0x8000});
  const FloatBuffer fp32(device(), TRUESUM_FP32, {0x32800000, 0x00000001});
  const OddFloatEnvironment environment(FE_DOWNWARD);
  truesum_accumulator sum = New(2);
  EXPECT_EQ(Round(TRUESUM_FP16, {nullptr, 2, 0}), Values32(2));
  ASSERT_SUCCEEDS(Add(TRUESUM_BF16, &sum, bf16.At(0)));
  ASSERT_SUCCEEDS(Add(TRUESUM_FP16, &sum, fp16.At(0)));
  ASSERT_SUCCEEDS(Add(TRUESUM_FP32, &sum, fp32.At(0)));
  // 1 + 2^-8 + 2^-26 is just past a tie of bf16, and rounding it to fp32 first would hide that.
  EXPECT_EQ(Round(TRUESUM_FP32, sum), (Values32{0x3F808000, 0x00010001}));
  EXPECT_EQ(Round(TRUESUM_BF16, sum), (Values32{0x3F81, 0x0001}));
  EXPECT_TRUE(environment.IsInForce());
}

INSTANTIATE_ON_BOTH(Accumulators);

class GraphedAccumulators : public Accumulators {};

TEST_P(GraphedAccumulators, AddInEachReplay) {
  const FloatBuffer input(device(), TRUESUM_BF16, {0x3F80});
  truesum_accumulator sum = New(1);
  ASSERT_SUCCEEDS(Add(TRUESUM_BF16, &sum, input.At(0)));
  truesum_where where = TRUESUM_WHERE_INITIALIZER;
  where.stream = cudaStreamPerThread;
  const void* const address = input.At(0);
  const Captured graph(
      [&] { ASSERT_SUCCEEDS(truesum_accumulate(TRUESUM_BF16, &sum, &address, 1, 1, 0, &where)); });
  for (int i = 0; i < 3; ++i) graph.Launch();
  EXPECT_EQ(Round(TRUESUM_BF16, sum), Values32{0x4080});
}

INSTANTIATE_TEST_SUITE_P(Gpu, GraphedAccumulators, testing::Values(0));

TEST(HostAccumulators, NameWhatIsWrongAndChangeNothing) {
  constexpr truesum_status kInvalid = TRUESUM_INVALID_ARGUMENT;
  uint32_t memory[4 * kWords] = {};
  const float ones[2] = {1, 1};
  const void* const inputs[2] = {ones, ones};
  const void* const inside[1] = {memory + 5};
  truesum_accumulator two[2] = {{memory, 2, 0}, {memory + kWords, 2, 0}};
  truesum_accumulator shorter = {memory + 3 * kWords, 1, 0};
  const auto add = [&](const void* const* from, size_t count, size_t addends, size_t stride) {
    return truesum_accumulate(TRUESUM_FP32, two, from, count, addends, stride, nullptr);
  };
  EXPECT_TRUE(Refused(add(inputs, 2, 1, 0), kInvalid, "overlaps an accumulator's memory"));
  EXPECT_TRUE(Refused(add(inside, 1, 1, 0), kInvalid, "overlaps an input"));
  EXPECT_TRUE(Refused(add(nullptr, 1, 1, 0), kInvalid, "inputs is NULL"));
  EXPECT_TRUE(Refused(add(inputs, 1, 0, 0), kInvalid, "addends is 0"));
  EXPECT_TRUE(Refused(add(inputs, 1, 2, 1), kInvalid, "stride is 1"));
  EXPECT_TRUE(Refused(add(inputs, 1, 3, SIZE_MAX / 2), kInvalid, "an input cannot have"));
  EXPECT_TRUE(Refused(add(inputs, 1, SIZE_MAX, 0), TRUESUM_UNSUPPORTED, "at most 32768"));
  EXPECT_TRUE(Refused(truesum_accumulate(TRUESUM_FP8_E4M3, two, inputs, 1, 1, 0, nullptr),
                      TRUESUM_UNSUPPORTED, "not type 3"));
  EXPECT_TRUE(Refused(truesum_accumulator_merge(two, &shorter, nullptr), kInvalid, "2 and 1"));
  EXPECT_TRUE(Refused(truesum_accumulator_merge(two, nullptr, nullptr), kInvalid, "is NULL"));
  EXPECT_TRUE(Refused(truesum_accumulator_round(TRUESUM_FP32, two, nullptr, nullptr), kInvalid,
                      "output is NULL"));
  int64_t integers[2] = {};
  EXPECT_TRUE(Refused(truesum_accumulator_integers(two, nullptr, integers, nullptr), kInvalid,
                      "scales is NULL"));
  EXPECT_EQ(two[0].addends, 0);
  EXPECT_EQ(Values32(std::begin(memory), std::end(memory)), Values32(4 * kWords));
}

}  // namespace
}  // namespace truesum::test
