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

template <template <class> class Algorithm, Kernel kKernel, int kVariant>
const void* EntryOfVariant(int ranks) {
  static_assert(kMaxPeerRanks == 16);
  const int power = (ranks > 2 ? 1 : 0) + (ranks > 4 ? 1 : 0) + (ranks > 8 ? 1 : 0);
  return WithConstant<4>(power, [](auto p) -> const void* {
    using J = KernelJob<kVariant, 2 << decltype(p)::value>;
    static_assert(sizeof(J) == sizeof(Job));
    if constexpr (kVariants[kVariant].IsFor(J::kWidth) && kVariants[kVariant].Has(kKernel)) {
      constexpr bool kQuick = !J::kMayScale && FormatOf<J::kType>::kConvertsInSimd &&
                              !IsLayer(kKernel) && J::kEach == 1;
      return EntryOf<Algorithm<J>, J, kQuick>();
    }
    return nullptr;
  });
}

template <template <class> class Algorithm, Kernel kKernel>
const void* EntryOfAlgorithm(int variant, int ranks) {
  return WithConstant<kVariantCount>(variant, [&](auto v) {
    return EntryOfVariant<Algorithm, kKernel, decltype(v)::value>(ranks);
  });
}

}  // namespace
}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_INSTANTIATE_H_
