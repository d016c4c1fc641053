// Finds the code for a job. An entry is a kernel that CUDA launches, or a function that the host
// calls. Each .cu file of this folder makes the entries of one algorithm, for both back ends.

#ifndef TRUESUM_KERNELS_LAUNCH_ENTRIES_H_
#define TRUESUM_KERNELS_LAUNCH_ENTRIES_H_

#include <type_traits>

#include "kernels/group/group_job.h"
#include "kernels/launch/several.h"
#include "kernels/local/local_job.h"
#include "kernels/network/network_job.h"
#include "kernels/protocol/variants.h"

namespace truesum {

enum class Backend { kHost, kCuda };

// This is null if the variant is not for that kernel or so many ranks.
template <Backend kBackend, Kernel kKernel>
const void* PeerEntry(int variant, int ranks);
// This is also null if that pipeline cannot mix its stages.
template <Backend kBackend>
const void* MixedPipelineEntry(int variant, int ranks);
template <Backend kBackend>
const void* GroupEntry(int variant, int ranks);
// Only CUDA has entries that take `several` jobs.
template <Backend kBackend>
const void* NetworkEntry(NetworkJob::Stage stage, RowKind kind, Type type, bool several = false);
template <Backend kBackend>
const void* LocalEntry(Type type);

// Returns work(constant), where constant.value is `value`, one of kCount values from 0 on.
template <int kCount, class Value, class Work>
const void* WithConstant([[maybe_unused]] Value value, Work work) {
  constexpr auto kLast = static_cast<Value>(kCount - 1);
  if constexpr (kCount > 1) {
    if (value != kLast) return WithConstant<kCount - 1>(value, work);
  }
  return work(std::integral_constant<Value, kLast>());
}

template <Backend kBackend>
const void* FindEntry(Kernel kernel, int variant, int ranks) {
  return WithConstant<kKernelCount>(
      kernel, [&](auto k) { return PeerEntry<kBackend, decltype(k)::value>(variant, ranks); });
}

template <Backend kBackend>
const void* FindEntry(const Job& job) {
  const void* mixed =
      job.mixes_stages ? MixedPipelineEntry<kBackend>(job.variant, job.ranks) : nullptr;
  return mixed != nullptr ? mixed
                          : FindEntry<kBackend>(job.kernel_to_run(), job.variant, job.ranks);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_ENTRIES_H_
