// Turns an algorithm into entries. BUILD compiles each .cu file of this folder for CUDA and for the
// host, once as plain kernels and once as general ones.

#ifndef TRUESUM_KERNELS_LAUNCH_UNIT_H_
#define TRUESUM_KERNELS_LAUNCH_UNIT_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/launch/entries.h"
#include "kernels/machine/machine.h"

namespace truesum {

[[maybe_unused]] constexpr bool kThisIsGeneral = TRUESUM_GENERAL;

using PlainFormat = FormatOf<Type::kBf16>;

#ifdef __CUDACC__
constexpr Backend kThisBackend = Backend::kCuda;

// Without __grid_constant__, indexing the job's tables would copy it to every thread's stack.
template <Backend kBackend, class Code, class Work>
__global__ void __launch_bounds__(kBlockThreads, 1) Entry(const __grid_constant__ Work job) {
  Code::Run(job);
}
#else
constexpr Backend kThisBackend = Backend::kHost;

// The job is a copy, so that the compiler knows that no store to a buffer changes it.
template <Backend kBackend, class Code, class Work>
TRUESUM_FLATTEN void Entry(const Work job) {  // NOLINT(performance-unnecessary-*)
  Code::Run(job);
}
#endif

// Each unit says which algorithm its kernel runs.
template <Kernel kKernel, class Format, int kWidth>
struct CodeOf;

// Loops over ranks are unrolled to a width, which is the rank count rounded up to a power of two.
template <class Work>
const void* WithWidth(int ranks, Work work) {
  static_assert(kMaxPeerRanks == 16);
  const int power = (ranks > 2 ? 1 : 0) + (ranks > 4 ? 1 : 0) + (ranks > 8 ? 1 : 0);
  return WithConstant<4>(
      power, [&](auto p) { return work(std::integral_constant<int, 2 << decltype(p)::value>()); });
}

template <Backend kBackend, bool kGeneral, Kernel kKernel>
const void* CollectiveEntry(int ranks) {
  return WithWidth(ranks, [](auto width) {
    using Format = std::conditional_t<kGeneral, AnyFormat, PlainFormat>;
    using Code = CodeOf<kKernel, Format, decltype(width)::value>;
    return reinterpret_cast<const void*>(&Entry<kBackend, Code, Job>);
  });
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_UNIT_H_
