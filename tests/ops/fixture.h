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
inline constexpr truesum_type kSortedTypes[] = {TRUESUM_BF16, TRUESUM_FP16, TRUESUM_FP32};

// An fp32 is two of Elements.
inline size_t HalvesOf(truesum_type type) { return kFloatTypes[type].bytes / 2; }
inline uint32_t BitsAt(truesum_type type, const Elements& elements, size_t i) {
  return HalvesOf(type) == 1 ? elements[i] : elements[2 * i] | uint32_t{elements[2 * i + 1]} << 16;
}
inline void Append(truesum_type type, uint32_t bits, Elements* elements) {
  for (size_t half = 0; half < HalvesOf(type); ++half)
    elements->push_back(static_cast<uint16_t>(bits >> 16 * half));
}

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

template <class Element>
class TypedBuffer {
 public:
  // The array is aligned to no more than its elements need.
  TypedBuffer(int device, size_t count)
      : buffer_(device, (count * sizeof(Element) + 1) / 2, (sizeof(Element) + 1) / 2),
        count_(count) {}
  TypedBuffer(int device, const std::vector<Element>& values) : TypedBuffer(device, values.size()) {
    Elements halves(buffer_.size());
    std::copy_n(reinterpret_cast<const char*>(values.data()), count_ * sizeof(Element),
                reinterpret_cast<char*>(halves.data()));
    buffer_.Write(halves);
  }

  Element* data() const { return reinterpret_cast<Element*>(buffer_.data()); }

  std::vector<Element> Read() const {
    EXPECT_TRUE(buffer_.GuardsIntact());
    const Elements halves = buffer_.Read();
    std::vector<Element> values(count_);
    std::copy_n(reinterpret_cast<const char*>(halves.data()), count_ * sizeof(Element),
                reinterpret_cast<char*>(values.data()));
    return values;
  }

 private:
  GuardedBuffer buffer_;
  size_t count_;
};

using IndexBuffer = TypedBuffer<int64_t>;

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
