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

std::shared_ptr<void> AllocateStatusPage(int device) {
  if (device == kHost) return std::make_shared<StatusPage>();
  void* status_page = nullptr;
  CHECK_CUDA(cudaHostAlloc(&status_page, sizeof(StatusPage), cudaHostAllocMapped));
  *static_cast<StatusPage*>(status_page) = {};
  return {status_page, cudaFreeHost};
}

}  // namespace

Sample::Sample(int device, Kernel kernel, const Shape& shape, Pattern pattern, size_t offset)
    : reduction{
          {Type::kBf16, shape.ranks, offset == 0 ? 1 : shape.ranks, nullptr, nullptr, shape.count},
          shape,
          kernel,
          PushMode::kStore,
          /*large_staging=*/offset == 0} {
  const Data data{pattern, shape.ranks, static_cast<uint64_t>(shape.count)};
  expected_ =
      data.Expected(offset == 0 ? Reduction::kSum : Reduction::kAvg, shape.input_elements());
  for (int rank = 0; rank < shape.ranks; ++rank) {
    // The direct kernel needs every rank's buffers at the same offset.
    const size_t shift = kernel == Kernel::kDirect ? offset : offset * rank;
    inputs_.emplace_back(device, shape.input_elements(), shift)
        .Write(data.Input(rank, shape.input_elements()));
    reduction.peer_inputs[rank] = reinterpret_cast<char*>(inputs_.back().data());
    reduction.peer_outputs[rank] =
        reinterpret_cast<char*>(outputs_.emplace_back(device, shape.count, 3 * shift).data());
  }
}

testing::AssertionResult Sample::IsRight() const {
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
    Fill(scratch, 0, kLamportOffset);
    Fill(scratch + offsetof(Control, counters), first_step, sizeof(Control::Counters));
    Fill(scratch + kLamportOffset, kSentinel, layout.staging_offset - kLamportOffset);
    Fill(scratch + layout.staging_offset, identity, layout.small_staging.bytes);
    peers.large_staging[rank] = Allocate(layout.large_staging.bytes);
    Fill(peers.large_staging[rank], identity, layout.large_staging.bytes);
  }
  for (peers.rank = 0; peers.rank < size; ++peers.rank) {
    peers.status_page =
        static_cast<StatusPage*>(memory_.emplace_back(AllocateStatusPage(device)).get());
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

Job Ranks::JobOf(int rank, truesum::Reduction reduction) const {
  reduction.sum.input = reduction.peer_inputs[rank];
  reduction.sum.output = reduction.peer_outputs[rank];
  return MakeJob(peers_[rank], reduction);
}

void Ranks::Start(int rank, const Sample& sample) {
  Job job = JobOf(rank, sample.reduction);
  std::vector<uint8_t> suitable;
  for (int variant = 0; variant < kVariantCount; ++variant) {
    if (Suits(variant, job)) suitable.push_back(variant);
  }
  if (rank == 0) ++turn_;
  job.variant = suitable[(turn_ + rank) % suitable.size()];
  Start(rank, job);
}

void Ranks::Start(int rank, const Job& job) {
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
  uint32_t* waiting = &peers_[rank].status_page->waiting[distance];
  __atomic_store_n(waiting, 0, __ATOMIC_RELAXED);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (__atomic_load_n(waiting, __ATOMIC_RELAXED) == 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

void Ranks::Stop(int rank) const {
  __atomic_store_n(&peers_[rank].status_page->stop, 1, __ATOMIC_RELAXED);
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
