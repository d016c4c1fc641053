#include "kernels/algorithms/one_shot.h"
#include "kernels/algorithms/pipeline.h"
#include "kernels/algorithms/two_shot.h"
#include "kernels/launch/unit.h"

namespace truesum {

const void* TidyEntry(Type type, Kernel kernel, int ranks) {
  return WithConstant<kTypeCount>(type, [&](auto t) {
    return WithWidth(ranks, [&](auto w) -> const void* {
      constexpr Type kType = decltype(t)::value;
      constexpr int kWidth = decltype(w)::value;
      if constexpr (HasTidyKernels(kType, false) && kWidth <= kMostTidyRanks) {
        using Format = TidyFormat<kType>;
        void (*entry)(Job) = &Entry<kThisBackend, Pipeline<Format, kWidth>, Job>;
        if (kernel == Kernel::kOneShot) entry = &Entry<kThisBackend, OneShot<Format, kWidth>, Job>;
        if (kernel == Kernel::kTwoShot) entry = &Entry<kThisBackend, TwoShot<Format, kWidth>, Job>;
        return reinterpret_cast<const void*>(entry);
      }
      return nullptr;
    });
  });
}

}  // namespace truesum
