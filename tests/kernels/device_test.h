// The fixture of the kernels' tests.

#ifndef TRUESUM_TESTS_KERNELS_DEVICE_TEST_H_
#define TRUESUM_TESTS_KERNELS_DEVICE_TEST_H_

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "kernels/launch/run_cuda.h"
#include "kernels/launch/run_host.h"
#include "tests/support/data.h"
#include "tests/support/on_both.h"
#include "tests/support/same_bits.h"

namespace truesum::test {

// Returns all ranks' inputs, one after the other.
inline Elements Parts(const Data& data, size_t elements) {
  Elements parts(data.ranks * elements);
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = data.At(static_cast<int>(i / elements), i % elements);
  }
  return parts;
}

class DeviceTest : public OnBothTest {
 protected:
  // Later reads of a GuardedBuffer wait for it.
  static void RunJob(const LocalJob& job) {
    if (device() == kHost) return RunOnHost(job);
    CHECK_CUDA(Launch(job, 32, cudaStreamPerThread));
  }
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_KERNELS_DEVICE_TEST_H_
