// Turns an algorithm into entries, for the back end that compiles this.

#ifndef TRUESUM_KERNELS_LAUNCH_INSTANTIATE_H_
#define TRUESUM_KERNELS_LAUNCH_INSTANTIATE_H_

#include "kernels/launch/entries.h"
#include "kernels/protocol/kernel_job.h"

namespace truesum {
// One program links both back ends, whose templates here differ, so they have internal linkage.
namespace {  // NOLINT(google-build-namespaces, misc-anonymous-namespace-in-header)

#ifdef __CUDACC__
constexpr Backend kThisBackend = Backend::kCuda;

// Without __grid_constant__, indexing the job's tables would copy it to every thread's stack.
template <class Code, class Work>
__global__ void __launch_bounds__(kBlockThreads, 1) Entry(const __grid_constant__ Work job) {
  Code::Run(job);
}

template <class Code, class Work, bool kQuick = false>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Code, Work>);
}
#else
constexpr Backend kThisBackend = Backend::kHost;

// The job is a copy, so that the compiler knows that no store to a buffer changes it.
template <class Code, class Work>
void RunCopy(const void* job) {
  Work copy;
  memcpy(static_cast<void*>(&copy), job, sizeof copy);
  Code::Run(copy);
}

template <class Code, class Work>
__attribute__((flatten)) void RunFlattened(const void* job) {
  RunCopy<Code, Work>(job);
}

// Inlining everything takes long to compile, and pays only where the host's arithmetic is quick.
template <class Code, class Work, bool kQuick = false>
const void* EntryOf() {
  if constexpr (kQuick) return reinterpret_cast<const void*>(&RunFlattened<Code, Work>);
  return reinterpret_cast<const void*>(&RunCopy<Code, Work>);
}
#endif

// Returns work(null), for a null pointer to the variant's KernelJob for so many ranks. If the
// variant is not for so many, it returns null.
template <class Work>
const void* WithKernelJob(int variant, int ranks, Work work) {
  static_assert(kMaxPeerRanks == 16);
  const int power = (ranks > 2 ? 1 : 0) + (ranks > 4 ? 1 : 0) + (ranks > 8 ? 1 : 0);
  return WithConstant<4 * kVariantCount>(4 * variant + power, [&](auto both) -> const void* {
    using J = KernelJob<decltype(both)::value / 4, 2 << decltype(both)::value % 4>;
    static_assert(sizeof(J) == sizeof(Job));
    if constexpr (kVariants[J::kRow].IsFor(J::kWidth)) return work(static_cast<J*>(nullptr));
    return nullptr;
  });
}

template <template <class> class Algorithm, Kernel kKernel>
const void* EntryOfAlgorithm(int variant, int ranks) {
  return WithKernelJob(variant, ranks, [](auto* job) -> const void* {
    using J = std::remove_pointer_t<decltype(job)>;
    if constexpr (kVariants[J::kRow].Has(kKernel)) {
      constexpr bool kQuick = !J::kMayScale && FormatOf<J::kType>::kConvertsInSimd &&
                              !IsLayer(kKernel) && J::kEach == 1;
      return EntryOf<Algorithm<J>, J, kQuick>();
    }
    return nullptr;
  });
}

}  // namespace
}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_INSTANTIATE_H_
