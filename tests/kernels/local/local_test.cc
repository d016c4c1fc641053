// The local jobs other than the exact sum, which the tests of the arithmetic run.

#include <cmath>

#include "tests/kernels/device_test.h"

namespace truesum::test {
namespace {

using LocalJobs = DeviceTest;

TEST_P(LocalJobs, CountErrorsAndMeasureTheFiniteOnes) {
  const std::pair<uint16_t, uint16_t> got_and_right[] = {{ToBf16(3), ToBf16(3)},
                                                         {ToBf16(132), ToBf16(129)},
                                                         {ToBf16(INFINITY), ToBf16(5)},
                                                         {0xFFA5, kNanBits},
                                                         {0x8000, 0x0000}};
  constexpr int kCount = std::size(got_and_right);
  Elements both(2 * kCount);
  for (int i = 0; i < kCount; ++i) std::tie(both[i], both[kCount + i]) = got_and_right[i];
  std::vector<ErrorStats> all(kStatsThreads);
  const GuardedBuffer parts = Upload(both);
  const GuardedBuffer output = Upload(all);
  RunJob({LocalJob::Kind::kCompare,
          {Type::kBf16, 2, 1, parts.data(), output.data(), kCount, 2, int64_t{2} * kCount}});
  std::memcpy(all.data(), output.Read().data(), all.size() * sizeof(ErrorStats));

  const auto total = [&](auto ErrorStats::* field) {
    double sum = 0;
    for (const ErrorStats& stats : all) sum += static_cast<double>(stats.*field);
    return sum;
  };
  EXPECT_EQ(total(&ErrorStats::elements), kCount);
  EXPECT_EQ(total(&ErrorStats::misrounded), 2);
  EXPECT_EQ(total(&ErrorStats::max_ulps), 3);
  EXPECT_EQ(total(&ErrorStats::error_squares), 3 * 3);
  EXPECT_EQ(total(&ErrorStats::value_squares), 3 * 3 + 129 * 129);
  EXPECT_EQ(total(&ErrorStats::error_times_value), 3 * 129);
}

TEST_P(LocalJobs, FillAnOutputWithNan) {
  constexpr int64_t kElements = 20'001;
  const GuardedBuffer output(device(), kElements);
  RunJob({LocalJob::Kind::kFillWithNan, {Type::kBf16, 1, 1, nullptr, output.data(), kElements}});
  EXPECT_TRUE(SameBits(output.Read(), Elements(kElements, kNanBits)));
  EXPECT_TRUE(output.GuardsIntact());
}

INSTANTIATE_ON_BOTH(LocalJobs);

}  // namespace
}  // namespace truesum::test
