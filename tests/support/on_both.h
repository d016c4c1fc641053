// The fixture of tests that run on the host and on a GPU.

#ifndef TRUESUM_TESTS_SUPPORT_ON_BOTH_H_
#define TRUESUM_TESTS_SUPPORT_ON_BOTH_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "tests/support/buffer.h"

namespace truesum::test {

class OnBothTest : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (device() != kHost && GpuCount() == 0) GTEST_SKIP() << "needs a GPU";
  }

  static int device() { return GetParam(); }

  template <typename T>
  static GuardedBuffer Upload(const std::vector<T>& values, size_t offset = 0) {
    Elements elements(values.size() * sizeof(T) / sizeof(uint16_t));
    std::copy_n(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T),
                reinterpret_cast<char*>(elements.data()));
    GuardedBuffer buffer(device(), elements.size(), offset);
    buffer.Write(elements);
    return buffer;
  }
};

}  // namespace truesum::test

#define INSTANTIATE_ON_BOTH(suite)                               \
  INSTANTIATE_TEST_SUITE_P(Host, suite, testing::Values(kHost)); \
  INSTANTIATE_TEST_SUITE_P(Gpu, suite, testing::Values(0))

#endif  // TRUESUM_TESTS_SUPPORT_ON_BOTH_H_
