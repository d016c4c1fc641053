// The calls follow each other without a wait, and each has other data. So they show that writes and
// reads reach every peer, and they try what the protocols assume of the hardware: that a slot which
// one kernel has emptied is empty for a later one, and that peers see what a finished kernel wrote.

#include "plugin/peer/self_test.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

namespace truesum {
namespace {

// Gives a bf16 whose exponent differs by element. Such sums over up to 16 ranks are exact in any
// order, so they come out right even with atomics.
uint16_t ProbeBits(int multiple, size_t index) {
  const float value = static_cast<float>(multiple) * static_cast<float>(1 << index % 29);
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return static_cast<uint16_t>(bits >> 16);
}

// These come back to a set of each kind of slots. The direct kernel follows one that has written
// its input.
std::vector<Kernel> KernelsToTry(const Layout& layout) {
  std::vector<Kernel> kernels(layout.in_host_memory ? kHostLamportSets : 2, Kernel::kTwoShot);
  kernels.push_back(Kernel::kOneShot);
  if (!layout.in_host_memory) kernels.push_back(Kernel::kDirect);
  kernels.push_back(Kernel::kPipeline);
  return kernels;
}

const char* NameOf(Kernel kernel) {
  if (kernel == Kernel::kDirect) return "the peers' own memory";
  return kernel == Kernel::kPipeline ? "the staging buffer" : "Lamport buffers";
}

}  // namespace

Status SelfTest(Device& device, PeerExecutor& executor) {
  constexpr size_t kShift = kPerVector<uint16_t>;
  const Peers& peers = *executor.peers();
  const Layout& layout = peers.layout;
  char* control = layout.in_host_memory ? peers.control : peers.scratch[peers.rank];
  Probe* probe = &reinterpret_cast<Control*>(control)->probe;
  const auto copy = std::make_unique<Probe>();
  for (size_t i = 0; i < std::size(copy->input); ++i) copy->input[i] = ProbeBits(peers.rank + 1, i);
  void* stream = device.own_stream();
  TRUESUM_TRY(device.Copy(probe->input, copy->input, sizeof copy->input, stream));

  const std::vector<Kernel> kernels = KernelsToTry(layout);
  const int64_t count = std::min<int64_t>(Probe::kElements, LamportBytes(layout) / 2);
  for (size_t n = 0; n < kernels.size(); ++n) {
    // The mean of the ranks' equal sums is that sum again.
    const bool direct = kernels[n] == Kernel::kDirect;
    const Call call = {{Collective::kAllReduce, layout.ranks, count},
                       Type::kBf16,
                       direct ? Op::kAvg : Op::kSum,
                       direct ? probe->sums[n - 1] : probe->input + n * kShift,
                       probe->sums[n],
                       stream};
    TRUESUM_TRY(executor.Rehearse(call, kernels[n], 1));
  }
  TRUESUM_TRY(device.AwaitOwnStream(nullptr));
  TRUESUM_TRY(device.Copy(copy->sums, probe->sums, kernels.size() * sizeof copy->sums[0], stream));
  TRUESUM_TRY(device.AwaitOwnStream(nullptr));
  for (size_t n = 0; n < kernels.size(); ++n) {
    const size_t first = (kernels[n] == Kernel::kDirect ? n - 1 : n) * kShift;
    for (int64_t i = 0; i < count; ++i) {
      if (copy->sums[n][i] != ProbeBits(layout.ranks * (layout.ranks + 1) / 2, first + i))
        return Unsupported("a sum through {} was wrong", NameOf(kernels[n]));
    }
  }
  return {};
}

}  // namespace truesum
