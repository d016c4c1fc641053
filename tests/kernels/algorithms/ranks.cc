#include "tests/kernels/algorithms/ranks.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <utility>

#include "kernels/launch/run_cuda.h"
#include "kernels/launch/run_host.h"
#include "tests/support/same_bits.h"

namespace truesum::test {
namespace {

std::shared_ptr<void> AllocateAlarm(int device) {
  if (device == kHost) return std::make_shared<Alarm>();
  void* alarm = nullptr;
  CHECK_CUDA(cudaHostAlloc(&alarm, sizeof(Alarm), cudaHostAllocMapped));
  *static_cast<Alarm*>(alarm) = {};
  return {alarm, cudaFreeHost};
}

}  // namespace

Sum::Sum(int device, Kernel kernel, const Shape& shape, Pattern pattern, size_t offset)
    : reduction{kernel,
                Deposit::kStore,
                Type::kBf16,
                shape,
                /*large_window=*/offset == 0,
                kMaxBlocks,
                /*divisor=*/offset == 0 ? 1 : shape.ranks,
                {},
                {},
                {}} {
  const Data data{pattern, shape.ranks, static_cast<uint64_t>(shape.count)};
  expected_ =
      data.Expected(offset == 0 ? Reduction::kSum : Reduction::kAvg, shape.input_elements());
  for (int rank = 0; rank < shape.ranks; ++rank) {
    // The direct kernel needs every rank's buffers at the same offset.
    const size_t shift = kernel == Kernel::kDirect ? offset : offset * rank;
    inputs_.emplace_back(device, shape.input_elements(), shift)
        .Write(data.Input(rank, shape.input_elements()));
    reduction.send[rank] = inputs_.back().data();
    reduction.recv[rank] = outputs_.emplace_back(device, shape.count, 3 * shift).data();
  }
}

testing::AssertionResult Sum::IsRight() const {
  const Shape& shape = reduction.shape;
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const auto first = expected_.begin() + shape.InputOffsetOf(rank);
    testing::AssertionResult result = SameBits(Result(rank), Elements(first, first + shape.count));
    if (!outputs_[rank].GuardsIntact()) result = testing::AssertionFailure() << "a stray write";
    if (!result)
      return result << " on rank " << rank << " of " << shape.ranks << ", count " << shape.count;
  }
  return testing::AssertionSuccess();
}

Ranks::Ranks(int device, int size, int blocks, uint32_t first_step)
    : device_(device), streams_(size), threads_(size) {
  Peers peers = {};
  peers.layout = device == kHost ? HostLayout(size) : GpuLayout(size, blocks, /*shared_gpu=*/true);
  const Layout& layout = peers.layout;
  const uint32_t identity = InfoOf(Type::kBf16).identity_word;
  for (int rank = 0; rank < size; ++rank) {
    char* scratch = peers.scratch[rank] = Allocate(layout.bytes);
    Fill(scratch, 0, kMailOffset);
    Fill(scratch + offsetof(Control, counters), first_step, sizeof(Control::Counters));
    Fill(scratch + kMailOffset, kEmptyMail, layout.window_offset - kMailOffset);
    Fill(scratch + layout.window_offset, identity, layout.small_window.bytes);
    peers.large_windows[rank] = Allocate(layout.large_window.bytes);
    Fill(peers.large_windows[rank], identity, layout.large_window.bytes);
  }
  for (peers.rank = 0; peers.rank < size; ++peers.rank) {
    peers.alarm = static_cast<Alarm*>(memory_.emplace_back(AllocateAlarm(device)).get());
    peers_.push_back(peers);
  }
  if (device == kHost) return;
  KernelFacts kernels;
  CHECK_CUDA(LoadKernels(&kernels));
  for (cudaStream_t& stream : streams_) {
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  }
  CHECK_CUDA(cudaDeviceSynchronize());
}

Ranks::~Ranks() {
  for (const Peers& peers : peers_) Stop(peers.rank);
  for (const Peers& peers : peers_) {
    if (threads_[peers.rank].joinable()) threads_[peers.rank].join();
    if (device_ == kHost) continue;
    cudaStreamSynchronize(streams_[peers.rank]);
    cudaStreamDestroy(streams_[peers.rank]);
  }
}

void Ranks::Start(int rank, const Sum& sum) {
  const Job job = MakeJob(peers_[rank], sum.reduction);
  if (device_ != kHost) return CHECK_CUDA(Launch(job, {}, streams_[rank]));
  threads_[rank] = std::thread([job, earlier = std::move(threads_[rank])]() mutable {
    if (earlier.joinable()) earlier.join();
    RunOnHost(job);
  });
}

void Ranks::Finish(int rank) {
  if (threads_[rank].joinable()) threads_[rank].join();
  if (device_ != kHost) CHECK_CUDA(cudaStreamSynchronize(streams_[rank]));
}

void Ranks::Finish() {
  for (const Peers& peers : peers_) Finish(peers.rank);
}

bool Ranks::ReportsWaiting(int rank, int peer) const {
  const size_t distance = (peer + peers_.size() - rank) % peers_.size();
  uint32_t* waiting = &peers_[rank].alarm->waiting[distance];
  __atomic_store_n(waiting, 0, __ATOMIC_RELAXED);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (__atomic_load_n(waiting, __ATOMIC_RELAXED) == 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

void Ranks::Stop(int rank) const {
  __atomic_store_n(&peers_[rank].alarm->stop, 1, __ATOMIC_RELAXED);
}

char* Ranks::Allocate(size_t bytes) {
  return static_cast<char*>(memory_.emplace_back(test::Allocate(device_, bytes)).get());
}

void Ranks::Fill(char* begin, uint32_t word, size_t bytes) const {
  const size_t words = bytes / sizeof word;
  if (device_ == kHost) {
    std::fill_n(reinterpret_cast<uint32_t*>(begin), words, word);
  } else {
    CALL_DRIVER(cuMemsetD32, reinterpret_cast<CUdeviceptr>(begin), word, words);
  }
}

}  // namespace truesum::test
