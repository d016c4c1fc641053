// The sums themselves, apart from any protocol, against the oracle.

#include <algorithm>
#include <cmath>

#include "kernels/arithmetic/exact_sum.h"
#include "tests/kernels/device_test.h"
#include "tests/support/float_environment.h"

namespace truesum::test {
namespace {

constexpr int kUnitExponent = -133;  // The smallest bf16 is 2 to this power.
constexpr int kAddendCounts[] = {1, 2, 3, 5, 7, 8, 16, 17, 255, 1000, 4095, 4096};
constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kAvg};

int DivisorOf(Reduction reduction, int count) { return reduction == Reduction::kAvg ? count : 1; }

// Calls `check` on every pattern, addend count and reduction.
template <typename Check>
void ForEachSum(const Check& check) {
  for (const Pattern pattern : kPatterns) {
    for (const int count : kAddendCounts) {
      const Data data{pattern, count, 5};
      const size_t elements = 19 + 30'000 / count;
      const Elements parts = Parts(data, elements);
      for (const Reduction reduction : kReductions) {
        const int divisor = DivisorOf(reduction, count);
        ASSERT_TRUE(SameBits(check(parts, count, divisor), data.Expected(reduction, elements)))
            << Name(pattern) << ", " << count << " addends over " << divisor;
      }
    }
  }
}

class Arithmetic : public DeviceTest {
 protected:
  static Elements Sum(const Elements& parts, int count, int divisor) {
    const auto elements = static_cast<int64_t>(parts.size() / count);
    const GuardedBuffer input = Upload(parts, count % 8);
    const GuardedBuffer output(device(), elements, divisor % 8);
    RunJob({LocalJob::Kind::kExact,
            {Type::kBf16, count, divisor, input.data(), output.data(), elements, count,
             2 * elements}});
    EXPECT_TRUE(output.GuardsIntact());
    return output.Read();
  }
};

TEST_P(Arithmetic, MatchesTheOracleUpTo4096Addends) { ForEachSum(Sum); }

TEST_P(Arithmetic, HoldsTheLargestSums) {
  for (const uint16_t bits : {0x7F7F, 0xFF7F, 0x0001, 0x8000}) {
    const Elements addends(kMaxAddends, bits);
    EXPECT_EQ(Sum(addends, kMaxAddends, kMaxAddends), Elements{bits});
    EXPECT_EQ(Sum(addends, kMaxAddends, 1),
              Elements{Exact(addends.data(), kMaxAddends, Reduction::kSum)});
  }
  Elements addends(kMaxAddends, 0x7F7F);
  std::fill(addends.begin() + kMaxAddends / 2, addends.end(), 0xFF7F);
  addends.front() = 0x0003;
  addends.back() = 0x8001;
  EXPECT_EQ(Sum(addends, kMaxAddends, 1), Elements{0x0002});
}

// Makes sums whose mean is a rounding boundary, or as near to one as an fp32 sum gets.
class Boundaries {
 public:
  explicit Boundaries(int divisor) {
    for (int step = divisor % 8; step < 256; step += 8) {
      // This is twice the boundary between two subnormal or small values, times the divisor.
      const int twice = divisor * (2 * step + 1);
      Append((twice - 1) / 2, kUnitExponent, step);
      Append(twice / 2 + 1, kUnitExponent, step + 1);
      if (twice % 2 == 0) Append(twice / 2, kUnitExponent, step + step % 2);
      if (step < 128) continue;
      const int shift = __builtin_clz(twice) - 8;
      for (const int field : {30, 127, 240}) {
        const int below = field << 7 | (step & 0x7F);
        const int exponent = field - 135 - shift;
        Append((twice << shift) - 1, exponent, below);
        Append(twice << shift, exponent, below + below % 2);
        Append((twice << shift) + 1, exponent, below + 1);
      }
    }
  }

  Elements Parts() const {
    Elements all;
    for (const Elements& part : parts_) all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  const Elements& means() const { return means_; }

 private:
  // The sum is integer * 2^exponent, in three addends of 8 bits each.
  void Append(int integer, int exponent, int mean) {
    const uint16_t sign = means_.size() % 2 == 0 ? 0 : 0x8000;
    for (int part = 0; part < 3; ++part) {
      const auto piece = static_cast<float>(integer & 0xFF << 8 * part);
      parts_[part].push_back(ToBf16(std::ldexp(piece, exponent)) | sign);
    }
    means_.push_back(mean | sign);
  }

  Elements parts_[3];
  Elements means_;
};

TEST_P(Arithmetic, RoundsMeansAtBoundariesForEveryDivisor) {
  constexpr int64_t kStride = 256;
  const GuardedBuffer input(device(), 3 * kStride);
  const GuardedBuffer output(device(), kStride);
  for (int divisor = 1; divisor <= kMaxAddends; ++divisor) {
    const Boundaries boundaries(divisor);
    const auto elements = static_cast<int64_t>(boundaries.means().size());
    input.Write(boundaries.Parts());
    RunJob({LocalJob::Kind::kExact,
            {Type::kBf16, 3, divisor, input.data(), output.data(), elements, 3, 2 * elements}});
    ASSERT_TRUE(SameBits(output.Read(elements, 0), boundaries.means())) << "divisor " << divisor;
  }
}

// The local kernel is generic, so this gives the same sums to the arithmetic of the specialised
// ones.
TEST(HostArithmetic, RoundsUnscaledMeansAtBoundariesForEveryDivisor) {
  for (int divisor = 1; divisor <= kMaxAddends; ++divisor) {
    const Boundaries boundaries(divisor);
    const Elements parts = boundaries.Parts();
    Elements means(boundaries.means().size());
    for (size_t i = 0; i < means.size(); ++i) {
      Vector vectors[4];
      Fill(vectors, InfoOf(Type::kBf16).identity_word);
      for (int n = 0; n < 3; ++n) vectors[n] = Repeat(0x10001U * parts[n * means.size() + i]);
      const float ones[] = {1, 1, 1, 1};
      const AddendsInRegisters<4, false> addends = {vectors, ones, 3, false};
      const Vector mean =
          ExactSum(OneFormat<FormatOf<Type::kBf16>>(), addends, MakeDivisor(divisor));
      means[i] = ElementOf<uint16_t>(mean, static_cast<int>(i % 8));
    }
    ASSERT_TRUE(SameBits(means, boundaries.means())) << "divisor " << divisor;
  }
}

TEST_P(Arithmetic, IgnoresTheThreadsFloatEnvironment) {
  for (const Pattern pattern : {Pattern::kTies, Pattern::kSubnormals}) {
    const Data data{pattern, 3};
    const Elements parts = Parts(data, 1000);
    const Elements expected = data.Expected(Reduction::kAvg, 1000);
    const OddFloatEnvironment environment(FE_UPWARD);
    EXPECT_TRUE(SameBits(Sum(parts, 3, 3), expected)) << Name(pattern);
  }
}

INSTANTIATE_ON_BOTH(Arithmetic);

}  // namespace
}  // namespace truesum::test
