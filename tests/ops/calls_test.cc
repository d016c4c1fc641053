// What all operators share: refusals, workspaces and graphs.

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/ops/fixture.h"

namespace truesum::test {
namespace {

TEST(HostCalls, NameWhatIsWrongAndWriteNothing) {
  constexpr truesum_status kInvalid = TRUESUM_INVALID_ARGUMENT;
  const uint16_t keys[4] = {4, 3, 2, 1};
  alignas(8) uint16_t out[24] = {};
  const int64_t index[1] = {};
  const auto sort = [&](const void* from, size_t rows, size_t columns, void* to, void* indices) {
    return truesum_sort(TRUESUM_BF16, from, rows, columns, 0, to, static_cast<int64_t*>(indices),
                        nullptr);
  };
  EXPECT_TRUE(Refused(truesum_sort(TRUESUM_FP8_E4M3, keys, 1, 2, 0, out, nullptr, nullptr),
                      TRUESUM_UNSUPPORTED, "not type 3"));
  EXPECT_TRUE(Refused(sort(nullptr, 1, 4, out, nullptr), kInvalid, "keys is NULL"));
  EXPECT_TRUE(Refused(sort(keys, 1, 4, nullptr, nullptr), kInvalid, "sorted is NULL"));
  EXPECT_TRUE(Refused(sort(out, 1, 4, out + 3, nullptr), kInvalid, "sorted overlaps keys"));
  EXPECT_TRUE(Refused(sort(keys, 1, 4, out + 8, out), kInvalid, "indices overlaps sorted"));
  EXPECT_TRUE(Refused(sort(keys, 1, 4, out, out + 5), kInvalid, "indices is not aligned"));
  EXPECT_TRUE(Refused(sort(keys, SIZE_MAX / 2, 4, out, nullptr), kInvalid, "keys cannot have"));
  EXPECT_TRUE(Refused(sort(keys, 1, 4'000'000'001, out, nullptr), TRUESUM_UNSUPPORTED,
                      "the limit is 4000000000"));
  EXPECT_TRUE(Refused(truesum_top_k(TRUESUM_FP16, keys, 1, 4, 5, 1, out, nullptr, nullptr),
                      kInvalid, "k is 5"));
  EXPECT_TRUE(Refused(truesum_index_add(TRUESUM_BF16, out, 2, 4, index, out + 4, 1, 0, nullptr),
                      kInvalid, "target overlaps source"));

  const size_t sizes[] = {1, 4};
  const size_t dense[] = {4, 1};
  const auto add = [&](size_t dim, size_t first_stride, size_t second_stride) {
    const size_t strides[] = {first_stride, second_stride};
    return truesum_index_add_strided(TRUESUM_BF16, 2, dim, out, 2, strides, index, keys, sizes,
                                     dense, 0, nullptr);
  };
  EXPECT_TRUE(Refused(add(2, 4, 1), kInvalid, "dim is 2"));
  EXPECT_TRUE(Refused(add(0, 4, 0), kInvalid, "share an address"));
  EXPECT_TRUE(Refused(add(0, 0, 1), kInvalid, "share an address"));
  EXPECT_TRUE(Refused(add(0, SIZE_MAX, 1), kInvalid, "target cannot have"));
  EXPECT_TRUE(Refused(truesum_top_k_along(TRUESUM_BF16, keys, size_t{1} << 32, 1, size_t{1} << 32,
                                          1, 0, out, nullptr, nullptr),
                      kInvalid, "keys cannot have"));

  truesum_where where = TRUESUM_WHERE_INITIALIZER;
  where.size = 0;
  EXPECT_TRUE(Refused(truesum_sort(TRUESUM_BF16, keys, 1, 4, 0, out, nullptr, &where), kInvalid,
                      "TRUESUM_WHERE_INITIALIZER"));
  EXPECT_TRUE(SameBits({std::begin(out), std::end(out)}, Elements(24)));
}

TEST(HostCalls, RefuseToTreatHostMemoryAsAGpus) {
  const uint16_t keys[2] = {2, 1};
  uint16_t sorted[2] = {};
  const truesum_where where = TRUESUM_WHERE_INITIALIZER;
  const truesum_status status = truesum_sort(TRUESUM_BF16, keys, 1, 2, 0, sorted, nullptr, &where);
  EXPECT_TRUE(GpuCount() == 0 ? Refused(status, TRUESUM_CUDA_ERROR, "finding the current GPU")
                              : Refused(status, TRUESUM_INVALID_ARGUMENT, "ordinary host memory"));
}

class Calls : public OpsTest {};

TEST_P(Calls, RefuseAWorkspaceThatIsTooSmall) {
  const GuardedBuffer keys(device(), 9000);
  const GuardedBuffer sorted(device(), 9000);
  const GuardedBuffer workspace(device(), 50);
  truesum_where where = TRUESUM_WHERE_INITIALIZER;
  where.workspace = workspace.data();
  where.workspace_bytes = 100;
  EXPECT_TRUE(
      Refused(truesum_sort(TRUESUM_BF16, keys.data(), 1, 9000, 0, sorted.data(), nullptr, &where),
              TRUESUM_INVALID_ARGUMENT, "the workspace has 100 bytes"));
}

TEST_P(Calls, SizeAWorkspaceWithoutArraysAndTakeOneThatAGraphAllocates) {
  const Elements keys = Data{Pattern::kSmallIntegers, 1, 0}.Input(0, 9000);
  const GuardedBuffer input = Upload(keys);
  const GuardedBuffer largest(device(), 1);
  truesum_where where = TRUESUM_WHERE_INITIALIZER;
  where.stream = cudaStreamPerThread;
  where.workspace_needed = &where.workspace_bytes;
  ASSERT_SUCCEEDS(truesum_top_k(TRUESUM_BF16, nullptr, 1, 9000, 1, 1, nullptr, nullptr, &where));
  where.workspace_needed = nullptr;
  Captured([&] {
    CHECK_CUDA(cudaMallocAsync(&where.workspace, where.workspace_bytes, cudaStreamPerThread));
    ASSERT_SUCCEEDS(
        truesum_top_k(TRUESUM_BF16, input.data(), 1, 9000, 1, 1, largest.data(), nullptr, &where));
    CHECK_CUDA(cudaFreeAsync(where.workspace, cudaStreamPerThread));
  }).Launch();
  EXPECT_EQ(kFloatTypes[TRUESUM_BF16].ValueOf(largest.Read()[0]), 15);
}

TEST_P(Calls, AllocateTheirOwnWorkspaceWhileAnotherThreadCaptures) {
  const Elements keys = Data{Pattern::kSmallIntegers, 1, 0}.Input(0, 9000);
  const GuardedBuffer input = Upload(keys);
  const GuardedBuffer sorted(device(), keys.size());
  cudaStream_t stream = nullptr;
  CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  truesum_where where = TRUESUM_WHERE_INITIALIZER;
  where.stream = stream;
  const auto sort = [&](const uint16_t* from, uint16_t* to, const truesum_where* at) {
    ASSERT_SUCCEEDS(truesum_sort(TRUESUM_BF16, from, 1, keys.size(), 0, to, nullptr, at));
  };
  const Captured unspoilt([&] { std::thread(sort, input.data(), sorted.data(), &where).join(); });
  CHECK_CUDA(cudaStreamSynchronize(stream));
  CHECK_CUDA(cudaStreamDestroy(stream));

  Elements expected(keys.size());
  sort(keys.data(), expected.data(), nullptr);
  EXPECT_TRUE(SameBits(sorted.Read(), expected));
}

// The graph sorts a row, takes the top of that, and adds the top into the columns it came from.
TEST_P(Calls, ReplayInAGraphWithTheirOwnWorkspace) {
  constexpr size_t kColumns = 600'000;
  constexpr size_t kTop = 300;
  struct Arrays {
    explicit Arrays(int device)
        : keys(device, kColumns),
          sorted(device, kColumns),
          top(device, kTop),
          indices(device, kTop) {}

    void Compute(const truesum_where* where) const {
      ASSERT_SUCCEEDS(
          truesum_sort(TRUESUM_BF16, keys.data(), 1, kColumns, 0, sorted.data(), nullptr, where));
      ASSERT_SUCCEEDS(truesum_top_k(TRUESUM_BF16, sorted.data(), 1, kColumns, kTop, 1, top.data(),
                                    indices.data(), where));
      ASSERT_SUCCEEDS(truesum_index_add(TRUESUM_BF16, sorted.data(), kColumns, 1, indices.data(),
                                        top.data(), kTop, 0, where));
    }

    GuardedBuffer keys;
    GuardedBuffer sorted;
    GuardedBuffer top;
    IndexBuffer indices;
  };
  const Arrays on_host(kHost);
  const Arrays on_gpu(device());
  const IndexBuffer bad_index(device(), 1);
  truesum_where where = TRUESUM_WHERE_INITIALIZER;
  where.stream = cudaStreamPerThread;
  where.bad_index = bad_index.data();

  const Captured graph([&] { on_gpu.Compute(&where); });
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Elements keys = Data{Pattern::kGradients, 1, seed}.Input(0, kColumns);
    on_host.keys.Write(keys);
    on_gpu.keys.Write(keys);
    on_host.Compute(nullptr);
    graph.Launch();
    EXPECT_TRUE(SameBits(on_gpu.sorted.Read(), on_host.sorted.Read()));
    EXPECT_EQ(bad_index.Read()[0], -1);
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, Calls, testing::Values(0));

// Sorts on the cudaStreamPerThread of whichever thread asks, with the call's own workspace.
class PerThreadSort {
 public:
  PerThreadSort(int device, uint64_t seed)
      : keys_(Data{Pattern::kGradients, 1, seed}.Input(0, kKeys)),
        input_(device, kKeys),
        sorted_(device, kKeys) {
    input_.Write(keys_);
    CHECK_CUDA(cudaDeviceSynchronize());
  }

  // The calls after the first find a free still pending.
  void Enqueue() const {
    truesum_where where = TRUESUM_WHERE_INITIALIZER;
    where.stream = cudaStreamPerThread;
    for (int call = 0; call < 3; ++call) Sort(input_.data(), sorted_.data(), &where);
  }

  void Check() const {
    CHECK_CUDA(cudaDeviceSynchronize());
    Elements expected(kKeys);
    Sort(keys_.data(), expected.data(), nullptr);
    const testing::AssertionResult same = SameBits(sorted_.Read(), expected);
    if (!same) throw std::runtime_error(same.message());
  }

 private:
  static constexpr size_t kKeys = 600'000;

  static void Sort(const uint16_t* from, uint16_t* to, const truesum_where* where) {
    if (truesum_sort(TRUESUM_BF16, from, 1, kKeys, 0, to, nullptr, where) != TRUESUM_SUCCESS)
      throw std::runtime_error(truesum_ops_last_error());
  }

  Elements keys_;
  GuardedBuffer input_;
  GuardedBuffer sorted_;
};

class PerThreadStream : public OpsTest {
 protected:
  // A thread that hangs in the driver cannot be stopped, and a reset would spoil other tests. So
  // `work` runs in a new process, which SIGALRM ends at the deadline. It fails by throwing.
  static void ExpectToFinish(const std::function<void()>& work) {
    constexpr unsigned kDeadlineSeconds = 30;
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto run = [&] {
      alarm(kDeadlineSeconds);
      work();
      _exit(0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  }
};

TEST_P(PerThreadStream, AThreadEndsWhileAnotherCaptures) {
  ExpectToFinish([] {
    for (uint64_t seed = 0; seed < 4; ++seed) {
      const PerThreadSort sort(device(), seed);
      const Captured unspoilt([&] { std::thread([&] { sort.Enqueue(); }).join(); });
      sort.Check();
    }
  });
}

TEST_P(PerThreadStream, ThreadsSortSideBySide) {
  ExpectToFinish([] {
    const PerThreadSort sorts[] = {{device(), 0}, {device(), 1}, {device(), 2}};
    std::vector<std::thread> threads;
    for (const PerThreadSort& sort : sorts) threads.emplace_back([&sort] { sort.Enqueue(); });
    for (std::thread& thread : threads) thread.join();
    for (const PerThreadSort& sort : sorts) sort.Check();
  });
}

TEST_P(PerThreadStream, SortsOnEveryGpuAndAfterAReset) {
  ExpectToFinish([] {
    for (uint64_t seed = 0; seed < 2; ++seed) {
      for (int gpu = 0; gpu < std::min(GpuCount(), 2); ++gpu) {
        CHECK_CUDA(cudaSetDevice(gpu));
        const PerThreadSort sort(gpu, seed);
        sort.Enqueue();
        sort.Check();
      }
      CHECK_CUDA(cudaDeviceReset());
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Gpu, PerThreadStream, testing::Values(0));

}  // namespace
}  // namespace truesum::test
