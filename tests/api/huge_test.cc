// Messages whose indices do not fit in 32 bits. They take 4 GiB a rank.

#include <unistd.h>

#include <algorithm>

#include "tests/api/fixture.h"
#include "tests/support/same_bits.h"

namespace truesum::test {
namespace {

constexpr size_t kCount = (size_t{1} << 31) + 9;
constexpr size_t kSlack = 4096;  // Inputs past the end, which must stay as they are.
constexpr size_t kBytes = (kCount + 2 * kSlack) * sizeof(uint16_t);

size_t TotalMemoryBytes(int device) {
  if (device == kHost) return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  cudaDeviceProp properties{};
  CHECK_CUDA(cudaGetDeviceProperties(&properties, device));
  return properties.totalGlobalMem * GpuCount();
}

void Copy(const Member& member, uint16_t* to, const uint16_t* from, size_t count) {
  if (member.rank().device == kHost) {
    std::copy_n(from, count, to);
    return;
  }
  CHECK_CUDA(cudaMemcpyAsync(to, from, count * sizeof(*to), cudaMemcpyDefault, member.stream()));
  CHECK_CUDA(cudaStreamSynchronize(member.stream()));
}

void CheckInPlace(const Member& member, const Call& call, uint16_t* buffer) {
  const Rank& rank = member.rank();
  const Values values = member.ValuesFor(call);
  const size_t total = call.InputCount(rank.size) + kSlack;
  Copy(member, buffer, values.mine.data(), values.mine.size());
  for (size_t filled = values.mine.size(); filled < total; filled *= 2) {
    Copy(member, buffer + filled, buffer, std::min(filled, total - filled));
  }
  const size_t first = call.FirstResult(rank.index);
  ASSERT_TRUE(Succeeded(call.Issue(member.team(), buffer, buffer + first, member.stream())));
  ASSERT_TRUE(Succeeded(member.Finish()));

  // Windows spread evenly over the result, from its first element to its last, then the next ones.
  constexpr size_t kWindows = 64;
  Elements window(kSlack);
  for (size_t i = 0; i <= kWindows; ++i) {
    const size_t start = first + (call.count - kSlack) * i / kWindows;
    Copy(member, window.data(), buffer + start, kSlack);
    ASSERT_TRUE(SameBits(window, Repeat(values.results, kSlack, start))) << start << ", " << call;
  }
  Copy(member, window.data(), buffer + first + call.count, kSlack);
  ASSERT_TRUE(SameBits(window, Repeat(values.mine, kSlack, first + call.count))) << call;
}

using Huge = RanksTest;

TEST_P(Huge, TheTailIsRight) {
  if (TotalMemoryBytes(GetParam().on_gpu ? 0 : kHost) < 2 * kBytes * RankCount()) {
    GTEST_SKIP() << "needs 8 GiB of memory a rank";
  }
  OnTeam([](Member& member) {
    const auto memory = member.Allocate(kBytes, member.route().team_buffers);
    auto* buffer = static_cast<uint16_t*>(memory.get());
    CheckInPlace(member, {TRUESUM_ALL_REDUCE, kCount}, buffer);
    member.rank().Barrier();
    CheckInPlace(member, {TRUESUM_REDUCE_SCATTER, kCount / member.rank().size + 9}, buffer);
  });
}

INSTANTIATE_ON_HOST(Huge, "default");
INSTANTIATE_ON_GPU(Huge, "default", "direct", "atomic_native", "host_pipeline");

}  // namespace
}  // namespace truesum::test
