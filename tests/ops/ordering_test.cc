#include "truesum/ordering.h"

#include "tests/ops/fixture.h"
#include "tests/ops/order_oracle.h"
#include "tests/ops/users_kernel.h"

namespace truesum::test {
namespace {

uint16_t Canonical(truesum_type type, uint16_t bits) {
  if ((bits & 0x7FFFU) > kFloatTypes[type].largest + 1) return 0x7FFF;
  return bits == 0x8000 ? 0 : bits;
}

template <class Order>
void CheckAllPatterns(truesum_type type) {
  const std::vector<int>& places = Places(type);
  const int least = Order::ToKey(0x8000 | Order::kInfinity);
  ASSERT_GT(least, 0);
  ASSERT_LT(Order::ToKey(0xFFFF), 0xFFFF);
  for (uint32_t pattern = 0; pattern <= UINT16_MAX; ++pattern) {
    const auto bits = static_cast<uint16_t>(pattern);
    const auto other = static_cast<uint16_t>(Hash(0, 0, bits));
    ASSERT_EQ(Order::ToKey(bits), least + places[bits]) << bits;
    ASSERT_EQ(Order::FromKey(Order::ToKey(bits)), Canonical(type, bits));
    ASSERT_EQ(typename Order::Less()(bits, other), places[bits] < places[other]);
  }
}

TEST(HostOrdering, NumbersTheValuesOfBf16) {
  CheckAllPatterns<Ordering<Half::kBf16>>(TRUESUM_BF16);
}
TEST(HostOrdering, NumbersTheValuesOfFp16) {
  CheckAllPatterns<Ordering<Half::kFp16>>(TRUESUM_FP16);
}

class Orderings : public OpsTest {};

TEST_P(Orderings, WorkWithCub) {
  Elements values(1 << 16);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<uint16_t>(i * 40503);
  for (const truesum_type type : kHalfTypes) {
    const Indices columns =
        SortedColumns(type, {values.begin(), values.end()}, kUsersTile, kUsersTile, false);
    Elements expected(values.size());
    for (size_t i = 0; i < values.size(); ++i)
      expected[i] = Canonical(type, values[i / kUsersTile * kUsersTile + columns[i]]);
    const GuardedBuffer buffer = Upload(values);
    SortTilesWithCub(type, buffer.data(), static_cast<int>(values.size() / kUsersTile));
    EXPECT_TRUE(SameBits(buffer.Read(), expected));
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, Orderings, testing::Values(0));

}  // namespace
}  // namespace truesum::test
