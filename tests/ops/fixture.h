// The fixture of the operators' tests, which run on the host and on a GPU.

#ifndef TRUESUM_TESTS_OPS_FIXTURE_H_
#define TRUESUM_TESTS_OPS_FIXTURE_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tests/support/data.h"
#include "tests/support/on_both.h"
#include "tests/support/same_bits.h"
#include "tests/support/typed_data.h"
#include "truesum_ops.h"

namespace truesum::test {

using Indices = std::vector<int64_t>;

inline constexpr truesum_type kHalfTypes[] = {TRUESUM_BF16, TRUESUM_FP16};

inline testing::AssertionResult Refused(truesum_status status, truesum_status expected,
                                        const char* cause) {
  const std::string message = truesum_ops_last_error();
  if (status == expected && message.find(cause) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

// A graph of the work that a function enqueues on cudaStreamPerThread.
class Captured {
 public:
  explicit Captured(const std::function<void()>& enqueue) {
    cudaGraph_t graph = nullptr;
    CHECK_CUDA(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    enqueue();
    CHECK_CUDA(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    cudaGraphExec_t replay = nullptr;
    CHECK_CUDA(cudaGraphInstantiate(&replay, graph, 0));
    replay_.reset(replay, cudaGraphExecDestroy);
    CHECK_CUDA(cudaGraphDestroy(graph));
  }

  void Launch() const { CHECK_CUDA(cudaGraphLaunch(replay_.get(), cudaStreamPerThread)); }

 private:
  std::shared_ptr<CUgraphExec_st> replay_;
};

class IndexBuffer {
 public:
  IndexBuffer(int device, size_t count) : buffer_(device, count * kHalves) {}
  IndexBuffer(int device, const Indices& indices) : IndexBuffer(device, indices.size()) {
    Elements halves(buffer_.size());
    std::copy_n(reinterpret_cast<const char*>(indices.data()), 2 * halves.size(),
                reinterpret_cast<char*>(halves.data()));
    buffer_.Write(halves);
  }

  int64_t* data() const { return reinterpret_cast<int64_t*>(buffer_.data()); }

  Indices Read() const {
    EXPECT_TRUE(buffer_.GuardsIntact());
    const Elements halves = buffer_.Read();
    Indices indices(halves.size() / kHalves);
    std::copy_n(reinterpret_cast<const char*>(halves.data()), 2 * halves.size(),
                reinterpret_cast<char*>(indices.data()));
    return indices;
  }

 private:
  static constexpr size_t kHalves = sizeof(int64_t) / sizeof(uint16_t);

  GuardedBuffer buffer_;
};

class OpsTest : public OnBothTest {
 protected:
  // Returns call(where). On a GPU the workspace is misaligned, full of junk, and just large enough.
  template <class Call>
  static truesum_status Run(Call call, int64_t* bad_index = nullptr) {
    if (device() == kHost) return call(nullptr);
    truesum_where where = TRUESUM_WHERE_INITIALIZER;
    where.stream = cudaStreamPerThread;
    where.bad_index = bad_index;
    size_t needed = 0;
    where.workspace_needed = &needed;
    if (const truesum_status status = call(&where)) return status;
    const GuardedBuffer workspace(device(), needed / 2, 1);
    where.workspace_needed = nullptr;
    where.workspace = workspace.data();
    where.workspace_bytes = needed;
    const truesum_status status = call(&where);
    EXPECT_TRUE(workspace.GuardsIntact());
    return status;
  }
};

}  // namespace truesum::test

#define ASSERT_SUCCEEDS(call) ASSERT_EQ(call, TRUESUM_SUCCESS) << truesum_ops_last_error()

#endif  // TRUESUM_TESTS_OPS_FIXTURE_H_
