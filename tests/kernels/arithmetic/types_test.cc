// The sums of every type and with scalars, against the rational oracle.

#include <cfenv>
#include <numeric>
#include <random>

#include "kernels/arithmetic/exact_sum.h"
#include "kernels/arithmetic/running_sum.h"
#include "tests/kernels/device_test.h"
#include "tests/support/typed_data.h"

namespace truesum::test {
namespace {

template <class Work>
void ForEachFormat(Work work) {
  work(FormatOf<Type::kBf16>(), kFloatTypes[0]);
  work(FormatOf<Type::kFp16>(), kFloatTypes[1]);
  work(FormatOf<Type::kFp32>(), kFloatTypes[2]);
  work(FormatOf<Type::kFp8E4m3>(), kFloatTypes[3]);
  work(FormatOf<Type::kFp8E5m2>(), kFloatTypes[4]);
}

std::vector<float> AsFloats(const FloatType& type, const Values32& values) {
  std::vector<float> floats(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    floats[i] = static_cast<float>(type.ValueOf(values[i]));
  return floats;
}

// Calls check(data, parts), where `parts` has all ranks' inputs, one after the other.
template <class Check>
void ForEachSum(const FloatType& type, Check check) {
  for (const int count : {1, 2, 3, 6, 7, 16, 100, kMaxAddends}) {
    // The seeds of the scaled sums bring every kind of scalar.
    for (uint64_t seed = 0; seed < 8; ++seed) {
      const TypedData data = {type, static_cast<TypedOp>(std::min<uint64_t>(seed, kScaledSum)),
                              count, seed};
      const size_t elements = 3 + (data.op == kScaledSum ? 2000 : 8000) / count;
      Values32 parts(count * elements);
      for (size_t i = 0; i < parts.size(); ++i)
        parts[i] = data.At(static_cast<int>(i / elements), i % elements);
      const Values32 sums = check(data, parts);
      const Values32 expected = data.Expected(elements);
      for (size_t i = 0; i < elements; ++i) {
        ASSERT_EQ(sums[i], expected[i])
            << type.name << ", " << count << " addends, seed " << seed << ", element " << i;
      }
    }
  }
}

class Types : public DeviceTest {
 protected:
  static Values32 Sum(const FloatType& type, const Values32& parts, int count,
                      const Values32& scalars, int divisor) {
    const auto elements = static_cast<int64_t>(parts.size() / count);
    std::vector<uint8_t> bytes(RoundUp(static_cast<int64_t>(parts.size()) * type.bytes, 2));
    for (size_t i = 0; i < parts.size(); ++i) memcpy(&bytes[i * type.bytes], &parts[i], type.bytes);
    const GuardedBuffer input = Upload(bytes, count % 4 * 2);
    const GuardedBuffer factors = Upload(AsFloats(type, scalars.empty() ? Values32{0} : scalars));
    const GuardedBuffer output(device(), DivideUp(elements * type.bytes, 2), divisor % 4 * 2);
    LocalJob job = {LocalJob::Kind::kExact,
                    {static_cast<Type>(&type - kFloatTypes), count, divisor, input.data(),
                     output.data(), elements, count, elements * type.bytes}};
    job.sum.scaled = !scalars.empty();
    if (job.sum.scaled) job.scalars = reinterpret_cast<const float*>(factors.data());
    RunJob(job);
    EXPECT_TRUE(output.GuardsIntact());
    const Elements written = output.Read();
    Values32 sums(elements);
    for (int64_t i = 0; i < elements; ++i)
      memcpy(&sums[i], reinterpret_cast<const char*>(written.data()) + i * type.bytes, type.bytes);
    return sums;
  }
};

TEST_P(Types, MatchTheOracleUpTo4096Addends) {
  for (const FloatType& type : kFloatTypes) {
    ForEachSum(type, [&](const TypedData& data, const Values32& parts) {
      return Sum(type, parts, data.ranks, data.Scalars(), data.divisor());
    });
  }
}

TEST_P(Types, AddAverageAndMultiplyAllPairsOfFp8) {
  Values32 pairs(2 << 16);
  for (uint32_t i = 0; i < 1 << 16; ++i)
    std::tie(pairs[i], pairs[(1 << 16) + i]) = std::pair(i % 256, i / 256);
  for (const FloatType* type : {&kFloatTypes[3], &kFloatTypes[4]}) {
    for (const int divisor : {1, 2}) {
      const Values32 sums = Sum(*type, pairs, 2, {}, divisor);
      for (uint32_t i = 0; i < sums.size(); ++i)
        ASSERT_EQ(sums[i], RationalSum(*type, {i % 256, i / 256}, {}, divisor))
            << type->name << " " << i;
    }
    for (uint32_t scalar = 0; scalar < 256; ++scalar) {
      const Values32 products = Sum(*type, {&pairs[0], &pairs[256]}, 1, {scalar}, 1);
      for (uint32_t i = 0; i < 256; ++i)
        ASSERT_EQ(products[i], RationalSum(*type, {i}, {scalar}))
            << type->name << " " << i << " * " << scalar;
    }
  }
}

TEST_P(Types, KeepEveryFp16) {
  const FloatType& fp16 = kFloatTypes[1];
  Values32 every(1 << 16);
  std::iota(every.begin(), every.end(), 0);
  const Values32 sums = Sum(fp16, every, 1, {}, 1);
  for (const uint32_t bits : every)
    ASSERT_EQ(sums[bits], std::isnan(fp16.ValueOf(bits)) ? fp16.nan() : bits);
}

TEST_P(Types, CancelProductsBeyondFp32AndRoundThoseBelowIt) {
  for (const FloatType* type : {&kFloatTypes[0], &kFloatTypes[2]}) {
    const auto of = [&](double value) { return type->Nearest(value); };
    EXPECT_EQ(
        Sum(*type, {of(0x1p120), of(3), of(-0x1p120)}, 3, {of(0x1p120), of(5), of(0x1p120)}, 1),
        Values32{of(15)});
    // Half the smallest value is a tie, which only the smallest product of all breaks.
    EXPECT_EQ(Sum(*type, {1, 0}, 2, {of(0.5), 1}, 1), Values32{0});
    EXPECT_EQ(Sum(*type, {1, 1}, 2, {of(0.5), 1}, 1), Values32{1});
    EXPECT_EQ(Sum(*type, Values32(kMaxAddends, type->largest), kMaxAddends,
                  Values32(kMaxAddends, type->largest), 1),
              Values32{type->largest + 1});
    EXPECT_EQ(Sum(*type, Values32(kMaxAddends, type->largest), kMaxAddends, {}, kMaxAddends),
              Values32{type->largest});
  }
}

INSTANTIATE_ON_BOTH(Types);

// Runs an accumulator of Values on each element, alone in its lane, and checks all that it proves.
// One that `always` proves its sums must do so.
template <class Accumulator, class Format, class Value, bool kScaled>
void CheckAccumulator(const FloatType& type, bool always) {
  using Element = typename Format::Element;
  ForEachSum(type, [&](const TypedData& data, const Values32& parts) {
    const std::vector<float> scalars = AsFloats(type, data.Scalars());
    Values32 sums = data.Expected(parts.size() / data.ranks);
    for (size_t i = 0; i < sums.size() && kScaled == !scalars.empty(); ++i) {
      Accumulator sum;
      for (int n = 0; n < data.ranks; ++n) {
        const auto element = static_cast<Element>(parts[n * sums.size() + i]);
        Value value = {};
        memcpy(&value, &element, sizeof element);
        if constexpr (std::is_same_v<Accumulator, ProductSum>)
          value = BitsOfFloat(ToFloat<Format>(element));
        if constexpr (kScaled) {
          sum.Add(value, scalars[n]);
        } else {
          sum.Add(value);
        }
      }
      Value rounded = {};
      Element result = 0;
      uint32_t unproven = 0;
      if constexpr (std::is_same_v<Accumulator, ProductSum>) {
        unproven = sum.template Round<Format>(MakeDivisor(data.divisor()), &result);
      } else {
        unproven = sum.Round(MakeDivisor(data.divisor()), &rounded);
        memcpy(&result, &rounded, sizeof result);
      }
      if (always || (unproven & 1) == 0) sums[i] = result;
    }
    return sums;
  });
}

TEST(HostAccumulators, ProveOnlyWhatTheOracleGives) {
  ForEachFormat([](auto format, const FloatType& type) {
    using Format = decltype(format);
    using Element = typename Format::Element;
    CheckAccumulator<IntegerSum<Format>, Format, Element, false>(type, /*always=*/true);
    CheckAccumulator<ProductSum, Format, uint32_t, true>(type, /*always=*/true);
    CheckAccumulator<FastSum<Format, true>, Format, Vector, true>(type, false);
    CheckAccumulator<FastSum<Format, true>, Format, Vector, false>(type, false);
    if constexpr (kHasSimdSum<Format>)
      CheckAccumulator<SimdSum<Format>, Format, Vector, false>(type, false);
    if constexpr (sizeof(Element) == 2)
      CheckAccumulator<RunningSum<Format>, Format, Element, false>(type, false);
  });
}

// The integer sum is about a hundred times slower, and one element in it holds up a whole warp.
TEST(HostFastSum, SettlesNearlyAllOfNormalAndHeavyTailedData) {
  ForEachFormat([](auto format, const FloatType& type) {
    using Format = decltype(format);
    using Element = typename Format::Element;
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test repeats.
    std::normal_distribution<float> normal;
    for (const int count : {6, 8}) {
      for (const TypedOp op : {kPlainSum, kMean, kScaledSum}) {
        constexpr int kElements = 20'000;
        int unproven = 0;
        for (int n = 0; n < kElements / kPerVector<Element>; ++n) {
          const auto draw = [&] {
            Element elements[kPerVector<Element>];
            for (Element& element : elements)
              element = FromFloat<Format>(normal(random) *
                                          (n % 2 == 0 ? 1 : std::exp(2 * normal(random))));
            return LoadStaging(elements);
          };
          const float scalar = ToFloat<Format>(FromFloat<Format>(1.0F / static_cast<float>(count)));
          FastSum<Format, true> sum;
          for (int i = 0; i < count; ++i)
            op == kScaledSum ? sum.Add(draw(), scalar) : sum.Add(draw());
          Vector result;
          unproven += __builtin_popcount(sum.Round(MakeDivisor(op == kMean ? count : 1), &result));
        }
        EXPECT_LE(unproven, kElements / 1000)
            << type.name << ", " << count << " addends, op " << op;
      }
    }
  });
}

// The host stands in for a GPU's instructions, so it must round as IEEE 754 says that they do.
TEST(HostRounding, AgreesWithTheProcessorsRoundingModes) {
  const TypedData data = {kFloatTypes[2], kPlainSum, 3, 3};
  for (size_t i = 0; i < 100'000; ++i) {
    const volatile float a = FloatOfBits(data.At(0, i));
    const volatile float b = FloatOfBits(data.At(1, i));
    const volatile float c = FloatOfBits(data.At(2, i));
    const volatile float ours[2][2] = {{AddDown(a, b), FmaDown(a, b, c)},
                                       {AddUp(a, b), FmaUp(a, b, c)}};
    for (int up = 0; up < 2; ++up) {
      std::fesetround(up == 0 ? FE_DOWNWARD : FE_UPWARD);
      const volatile float theirs[] = {a + b, std::fma(a, b, c)};
      std::fesetround(FE_TONEAREST);
      for (int k = 0; k < 2; ++k) {
        if (std::isnan(theirs[k]) && std::isnan(ours[up][k])) continue;
        ASSERT_EQ(BitsOfFloat(ours[up][k]), BitsOfFloat(theirs[k]))
            << "case " << i << ", operation " << k << ", up " << up;
      }
    }
  }
}

}  // namespace
}  // namespace truesum::test
