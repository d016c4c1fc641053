// The local jobs other than the exact sum, which the tests of the arithmetic run.

#include <cmath>

#include "tests/kernels/device_test.h"

namespace truesum::test {
namespace {

using LocalJobs = DeviceTest;

TEST_P(LocalJobs, TalliesCountErrorsAndMeasureTheFiniteOnes) {
  const std::pair<uint16_t, uint16_t> got_and_right[] = {{ToBf16(3), ToBf16(3)},
                                                         {ToBf16(132), ToBf16(129)},
                                                         {ToBf16(INFINITY), ToBf16(5)},
                                                         {0xFFA5, kNanBits},
                                                         {0x8000, 0x0000}};
  constexpr int kCount = std::size(got_and_right);
  Elements both(2 * kCount);
  for (int i = 0; i < kCount; ++i) std::tie(both[i], both[kCount + i]) = got_and_right[i];
  std::vector<ErrorTally> tallies(kTallyThreads);
  const GuardedBuffer parts = Upload(both);
  const GuardedBuffer output = Upload(tallies);
  RunJob({LocalJob::Kind::kTally, 2, MakeDivisor(1), parts.data(), kCount, kCount, output.data()});
  std::memcpy(tallies.data(), output.Read().data(), tallies.size() * sizeof(ErrorTally));

  const auto total = [&](auto ErrorTally::* field) {
    double sum = 0;
    for (const ErrorTally& tally : tallies) sum += static_cast<double>(tally.*field);
    return sum;
  };
  EXPECT_EQ(total(&ErrorTally::elements), kCount);
  EXPECT_EQ(total(&ErrorTally::misrounded), 2);
  EXPECT_EQ(total(&ErrorTally::max_ulps), 3);
  EXPECT_EQ(total(&ErrorTally::error_squares), 3 * 3);
  EXPECT_EQ(total(&ErrorTally::value_squares), 3 * 3 + 129 * 129);
  EXPECT_EQ(total(&ErrorTally::error_times_value), 3 * 129);
}

TEST_P(LocalJobs, VoidAnOutput) {
  constexpr int64_t kElements = 20'001;
  const GuardedBuffer output(device(), kElements);
  RunJob({LocalJob::Kind::kVoid, 1, MakeDivisor(1), nullptr, 0, kElements, output.data()});
  EXPECT_TRUE(SameBits(output.Read(), Elements(kElements, kNanBits)));
  EXPECT_TRUE(output.GuardsIntact());
}

INSTANTIATE_ON_BOTH(LocalJobs);

}  // namespace
}  // namespace truesum::test
