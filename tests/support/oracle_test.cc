#include "tests/support/oracle.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "tests/support/data.h"
#include "tests/support/typed_data.h"

namespace truesum::test {
namespace {

uint16_t Sum(const Elements& addends) {
  return Exact(addends.data(), static_cast<int>(addends.size()), Reduction::kSum);
}

uint16_t Avg(const Elements& addends) {
  return Exact(addends.data(), static_cast<int>(addends.size()), Reduction::kAvg);
}

// The sign of a sum of doubles, from a floating-point expansion: exact, and unlike the oracle's
// way.
int SignOfSum(const std::vector<double>& terms) {
  std::vector<double> parts;
  for (double sum : terms) {
    for (double& part : parts) {
      const double total = sum + part;
      const double taken = total - sum;
      part = (sum - (total - taken)) + (part - taken);
      sum = total;
    }
    parts.erase(std::remove(parts.begin(), parts.end(), 0.0), parts.end());
    if (sum != 0) parts.push_back(sum);
  }
  if (parts.empty()) return 0;
  return parts.back() > 0 ? 1 : -1;
}

// Whether sum / divisor lies between the midpoints on either side of `result`, or on one of them
// with `result` even.
bool IsNearest(const Elements& addends, int divisor, uint16_t result) {
  const auto value = [](int bits) { return bits == 0x7F80 ? 0x1p128 : double{FromBf16(bits)}; };
  const int magnitude = result & 0x7FFF;
  const auto side_of_midpoint = [&](double neighbour) {
    std::vector<double> terms = {-divisor * (value(magnitude) + neighbour) / 2};
    for (const uint16_t addend : addends) terms.push_back(FromBf16(addend ^ (result & 0x8000)));
    return SignOfSum(terms);
  };
  const int odd = magnitude % 2;
  return side_of_midpoint(magnitude == 0 ? 0 : value(magnitude - 1)) >= odd &&
         (magnitude == 0x7F80 || side_of_midpoint(value(magnitude + 1)) <= -odd);
}

TEST(Oracle, RoundsOnce) {
  EXPECT_EQ(Sum({ToBf16(0x1p100F), ToBf16(1), ToBf16(-0x1p100F)}), ToBf16(1));
  EXPECT_EQ(Sum({ToBf16(256), ToBf16(1)}), ToBf16(256));
  EXPECT_EQ(Sum({ToBf16(256), ToBf16(1), 0x0001}), ToBf16(258));
  EXPECT_EQ(Sum({ToBf16(258), ToBf16(1)}), ToBf16(260));
  EXPECT_EQ(Avg(Elements(7, ToBf16(1))), ToBf16(1));
}

TEST(Oracle, FollowsTheRulesForSpecialValues) {
  EXPECT_EQ(Sum({0x8000, 0x8000}), 0x8000);
  EXPECT_EQ(Sum({0x8000, 0x0000}), 0x0000);
  EXPECT_EQ(Sum({0xBF80, 0x3F80}), 0x0000);
  EXPECT_EQ(Avg({0x8001, 0x0000, 0x0000}), 0x8000);
  EXPECT_EQ(Sum({0x7F7F, 0x7F7F}), 0x7F80);
  EXPECT_EQ(Avg({0x7F7F, 0x7F7F}), 0x7F7F);
  EXPECT_EQ(Sum({0x7F7F, 0x7F7F, 0xFF80}), 0xFF80);
  EXPECT_EQ(Sum({0x7F80, 0xFF80}), kNanBits);
  EXPECT_EQ(Sum({0xFF81}), kNanBits);
}

TEST(Oracle, GivesTheNearestValueOnEveryPattern) {
  for (const Pattern pattern : kPatterns) {
    for (const int ranks : {1, 2, 3, 7, 16, 4096}) {
      const Data data{pattern, ranks, 1};
      for (int index = 0; index < 20000 / ranks; ++index) {
        Elements addends(ranks);
        for (int rank = 0; rank < ranks; ++rank) {
          const uint16_t bits = data.At(rank, index);
          addends[rank] = std::isfinite(FromBf16(bits)) ? bits : 0;
        }
        ASSERT_TRUE(IsNearest(addends, 1, Sum(addends))) << testing::PrintToString(addends);
        ASSERT_TRUE(IsNearest(addends, ranks, Avg(addends))) << testing::PrintToString(addends);
      }
    }
  }
}

TEST(RationalSum, AgreesWithTheBf16Oracle) {
  for (const TypedOp op : {kPlainSum, kMean}) {
    const TypedData data = {kFloatTypes[0], op, 6, 1};
    const Values32 sums = data.Expected(5000);
    for (size_t i = 0; i < sums.size(); ++i) {
      Elements addends(data.ranks);
      for (int rank = 0; rank < data.ranks; ++rank) addends[rank] = data.At(rank, i);
      ASSERT_EQ(sums[i], op == kMean ? Avg(addends) : Sum(addends))
          << testing::PrintToString(addends);
    }
  }
}

// A fused multiply-add is a scaled sum of two, rounded once.
TEST(RationalSum, AgreesWithTheProcessorOnFp32) {
  const FloatType& fp32 = kFloatTypes[2];
  const TypedData data = {fp32, kPlainSum, 3, 2};
  for (size_t i = 0; i < 10'000; ++i) {
    const auto value = [&](int rank) { return static_cast<float>(fp32.ValueOf(data.At(rank, i))); };
    const float fused = std::fma(value(0), value(1), value(2));
    uint32_t bits = fp32.nan();
    if (!std::isnan(fused)) std::memcpy(&bits, &fused, sizeof bits);
    ASSERT_EQ(RationalSum(fp32, {data.At(0, i), data.At(2, i)}, {data.At(1, i), fp32.one()}), bits)
        << i;
  }
}

TEST(RationalSum, IgnoresTheRoundingMode) {
  const TypedData data = {kFloatTypes[2], kScaledSum, 6, 1};
  const Values32 expected = data.Expected(5000);
  for (const int mode : {FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO, FE_TONEAREST}) {
    std::fesetround(mode);
    EXPECT_EQ(data.Expected(5000), expected);
  }
}

TEST(RationalSum, KnowsTheLimitsOfTheNarrowTypes) {
  const auto& [bf16, fp16, fp32, e4m3, e5m2] = kFloatTypes;
  EXPECT_EQ(fp16.ValueOf(fp16.largest), 65504);
  EXPECT_EQ(e4m3.ValueOf(e4m3.largest), 448);
  EXPECT_EQ(e5m2.ValueOf(e5m2.largest), 57344);
  EXPECT_EQ(fp16.ValueOf(1), 0x1p-24);
  EXPECT_EQ(e4m3.ValueOf(1), 0x1p-9);
  EXPECT_EQ(e5m2.ValueOf(1), 0x1p-16);
  EXPECT_EQ(fp16.Nearest(65519), 0x7BFFU);
  EXPECT_EQ(fp16.Nearest(65520), 0x7C00U);
  EXPECT_EQ(RationalSum(e4m3, {0xFE, 0xFE}), 0xFEU);
  EXPECT_EQ(RationalSum(e5m2, {0x7C, 0}), 0x7BU);
  EXPECT_EQ(RationalSum(e5m2, {0x7C, 0xFC}), 0x7FU);
}

TEST(RoundedAtEveryHop, LosesSmallAddendsAndBiasesTheMean) {
  Elements addends(8, ToBf16(1));
  addends[0] = ToBf16(256);
  EXPECT_EQ(RoundedAtEveryHop(addends.data(), 8, Reduction::kSum), ToBf16(256));
  const Elements threes(3, ToBf16(1.75F));
  EXPECT_GT(RoundedAtEveryHop(threes.data(), 3, Reduction::kAvg), ToBf16(1.75F));
}

}  // namespace
}  // namespace truesum::test
