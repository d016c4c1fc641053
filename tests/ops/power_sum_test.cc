// truesum_power_sum and its root.

#include <cmath>
#include <random>

#include "tests/ops/float_buffer.h"

namespace truesum::test {
namespace {

using Words = std::vector<int64_t>;

class PowerSums : public OpsTest {
 protected:
  // Cuts the values into pieces, as a seed says, and gives each to one of three ranks.
  static double Norm(truesum_type type, const Values32& values, float power, uint64_t seed = 0) {
    const FloatBuffer input(device(), type, values);
    std::mt19937_64 random(seed);
    std::vector<const void*> inputs[3];
    std::vector<size_t> elements[3];
    for (size_t first = 0, count = 0; first < values.size(); first += count) {
      const size_t most = seed % 2 == 1 ? 300 : 50000;
      count = std::min(values.size() - first, seed == 0 ? SIZE_MAX : random() % most);
      const size_t rank = random() % 3;
      inputs[rank].push_back(input.At(first));
      elements[rank].push_back(count);
    }
    Words total(TRUESUM_POWER_SUM_WORDS);
    for (int rank = 0; rank < 3; ++rank) {
      const TypedBuffer<int64_t> sum(device(), Words(total.size()));
      const truesum_status status = Run([&](const truesum_where* where) {
        return truesum_power_sum(type, inputs[rank].data(), elements[rank].data(),
                                 inputs[rank].size(), power, sum.data(), where);
      });
      EXPECT_EQ(status, TRUESUM_SUCCESS) << truesum_ops_last_error();
      std::transform(total.begin(), total.end(), sum.Read().begin(), total.begin(), std::plus<>());
    }
    return Root(total, power);
  }

  static double Root(const Words& words, float power) {
    const TypedBuffer<int64_t> sum(device(), words);
    const TypedBuffer<double> root(device(), 1);
    const truesum_status status = Run([&](const truesum_where* where) {
      return truesum_power_sum_root(sum.data(), power, root.data(), where);
    });
    EXPECT_EQ(status, TRUESUM_SUCCESS) << truesum_ops_last_error();
    return root.Read()[0];
  }
};

TEST_P(PowerSums, GiveOneAccurateNormHoweverTheElementsAreDivided) {
  for (const truesum_type type : kGradientTypes) {
    const FloatType& format = kFloatTypes[type];
    for (const float power : {2.0F, 1.0F, 2.5F}) {
      // Other powers than these two are fp32 values, and must not overflow.
      const uint32_t end = power != 2.5F ? format.largest + 1 : format.Nearest(60000);
      Values32 values(70001);
      long double exact = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = Hash(type, 0, i) % end | (i % 2 == 0 ? 0 : format.sign());
        exact += std::pow(std::abs(format.ValueOf(values[i])), double{power});
      }
      const double norm = Norm(type, values, power);
      EXPECT_NEAR(norm / std::pow(static_cast<double>(exact), 1.0 / power), 1,
                  power == 2.5F ? 1e-7 : 1e-9);
      for (uint64_t seed = 1; seed < 3; ++seed) {
        std::shuffle(values.begin(), values.end(), std::mt19937_64(seed));
        EXPECT_EQ(Norm(type, values, power, seed), norm) << format.name << " to the " << power;
      }
    }
  }
}

TEST_P(PowerSums, NeitherOverflowNorUnderflowInSquares) {
  const FloatType& fp32 = kFloatTypes[TRUESUM_FP32];
  for (const uint32_t bits : {fp32.largest, 0x7BFFFFFFU, 0x00800000U}) {
    EXPECT_NEAR(Norm(TRUESUM_FP32, Values32(1 << 16, bits), 2) / fp32.ValueOf(bits), 256, 1e-6);
  }
  EXPECT_EQ(Norm(TRUESUM_BF16, {0x0003, 0x8004}, 2), kFloatTypes[TRUESUM_BF16].ValueOf(5));
  EXPECT_EQ(Norm(TRUESUM_BF16, {}, 2), 0);
}

TEST_P(PowerSums, HaveRoomForAnyNumberOfElements) {
  const FloatBuffer input(device(), TRUESUM_FP32, {0x7F7F0000});
  const void* const address = input.At(0);
  const size_t one = 1;
  const TypedBuffer<int64_t> sum(device(), Words(TRUESUM_POWER_SUM_WORDS));
  ASSERT_SUCCEEDS(Run([&](const truesum_where* where) {
    return truesum_power_sum(TRUESUM_FP32, &address, &one, 1, 2, sum.data(), where);
  }));
  Words words = sum.Read();
  for (int64_t& word : words) word <<= 46;  // So many calls would leave this.
  EXPECT_EQ(Root(words, 2), std::ldexp(255, 120 + 23));
}

TEST_P(PowerSums, PassNanAndInfinityOn) {
  for (const float power : {1.0F, 2.0F, 3.0F}) {
    Values32 values(40000, 0x3C00);
    values[777] = 0xFC00;
    EXPECT_EQ(Norm(TRUESUM_FP16, values, power), INFINITY);
    values.back() = 0xFC01;
    EXPECT_TRUE(std::isnan(Norm(TRUESUM_FP16, values, power)));
  }
}

INSTANTIATE_ON_BOTH(PowerSums);

TEST(HostPowerSums, NameWhatIsWrong) {
  constexpr truesum_status kInvalid = TRUESUM_INVALID_ARGUMENT;
  int64_t sum[TRUESUM_POWER_SUM_WORDS] = {};
  const void* const missing = nullptr;
  const size_t one = 1;
  const auto add = [&](const size_t* elements, float power, int64_t* to) {
    return truesum_power_sum(TRUESUM_FP32, &missing, elements, 1, power, to, nullptr);
  };
  EXPECT_TRUE(Refused(add(&one, 0, sum), kInvalid, "the power is 0"));
  EXPECT_TRUE(Refused(add(&one, INFINITY, sum), kInvalid, "the power is inf"));
  EXPECT_TRUE(Refused(add(nullptr, 2, sum), kInvalid, "elements is NULL"));
  EXPECT_TRUE(Refused(add(&one, 2, nullptr), kInvalid, "sum is NULL"));
  EXPECT_TRUE(Refused(add(&one, 2, sum), kInvalid, "an input is NULL"));
  EXPECT_TRUE(Refused(truesum_power_sum_root(sum, 2, nullptr, nullptr), kInvalid, "root is NULL"));
}

}  // namespace
}  // namespace truesum::test
