// Finds the code for a job. An entry is a kernel that CUDA launches, or a function that the host
// calls. Each algorithm has a translation unit for its plain entries and one for its general ones.

#ifndef TRUESUM_KERNELS_LAUNCH_ENTRIES_H_
#define TRUESUM_KERNELS_LAUNCH_ENTRIES_H_

#include <type_traits>

#include "kernels/local/local_job.h"
#include "kernels/network/network_job.h"
#include "kernels/protocol/job.h"

namespace truesum {

enum class Backend { kHost, kCuda };

template <Backend kBackend, bool kGeneral, Kernel kKernel>
const void* CollectiveEntry(int ranks);
template <Backend kBackend>
const void* BoardEntry(int ranks);
template <Backend kBackend>
const void* NetworkEntry(NetworkJob::Stage stage, Type type);
template <Backend kBackend, bool kGeneral>
const void* LocalEntry(Type type);

// These are for CUDA alone. They return null where there is none.
const void* TidyEntry(Type type, Kernel kernel, int ranks);
const void* BriefEntry(Type type, Kernel kernel, int ranks);

// Returns work(constant), where constant.value is `value`, one of an enumeration's kCount values.
template <int kCount, class Enum, class Work>
const void* WithConstant([[maybe_unused]] Enum value, Work work) {
  constexpr auto kLast = static_cast<Enum>(kCount - 1);
  if constexpr (kCount > 1) {
    if (value != kLast) return WithConstant<kCount - 1>(value, work);
  }
  return work(std::integral_constant<Enum, kLast>());
}

template <Backend kBackend>
const void* FindEntry(bool general, Kernel kernel, int ranks) {
  return WithConstant<kKernelCount>(kernel, [&](auto k) {
    return general ? CollectiveEntry<kBackend, true, decltype(k)::value>(ranks)
                   : CollectiveEntry<kBackend, false, decltype(k)::value>(ranks);
  });
}

template <Backend kBackend>
const void* FindEntry(const Job& job) {
  if constexpr (kBackend == Backend::kCuda) {
    if (job.brief()) return BriefEntry(job.type, job.kernel, job.ranks);
    if (job.tidy()) return TidyEntry(job.type, job.kernel, job.ranks);
  }
  if (job.on_boards() && job.by_mail()) return BoardEntry<kBackend>(job.ranks);
  return FindEntry<kBackend>(job.general(), job.kernel, job.ranks);
}

template <Backend kBackend>
const void* FindLocalEntry(bool general, Type type) {
  return general ? LocalEntry<kBackend, true>(type) : LocalEntry<kBackend, false>(type);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_ENTRIES_H_
