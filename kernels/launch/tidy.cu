#include "kernels/algorithms/direct.h"
#include "kernels/algorithms/one_shot.h"
#include "kernels/algorithms/pipeline.h"
#include "kernels/algorithms/two_shot.h"
#include "kernels/launch/unit.h"

namespace truesum {
namespace {

template <class Format>
const void* EntryOf(Kernel kernel, int ranks) {
  return WithWidth(ranks, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    void (*entry)(Job) = nullptr;
    if constexpr (kWidth <= kMostTidyRanks) {
      if (kernel == Kernel::kOneShot) entry = &Entry<kThisBackend, OneShot<Format, kWidth>, Job>;
      if (kernel == Kernel::kTwoShot) entry = &Entry<kThisBackend, TwoShot<Format, kWidth>, Job>;
      if constexpr (Format::kBrief) {
        if (kernel == Kernel::kDirect) entry = &Entry<kThisBackend, Direct<Format, kWidth>, Job>;
      } else if (kernel == Kernel::kPipeline) {
        entry = &Entry<kThisBackend, Pipeline<Format, kWidth>, Job>;
      }
    }
    return reinterpret_cast<const void*>(entry);
  });
}

}  // namespace

const void* BriefEntry(Type type, Kernel kernel, int ranks) {
  if (type == Type::kBf16) return EntryOf<Brief<PlainFormat>>(kernel, ranks);
  if (type == Type::kFp16)
    return EntryOf<TidyFormat<Type::kFp16, /*kIsBrief=*/true>>(kernel, ranks);
  return nullptr;
}

const void* TidyEntry(Type type, Kernel kernel, int ranks) {
  return WithConstant<kTypeCount>(type, [&](auto t) -> const void* {
    constexpr Type kType = decltype(t)::value;
    if constexpr (HasTidyKernels(kType, false)) return EntryOf<TidyFormat<kType>>(kernel, ranks);
    return nullptr;
  });
}

}  // namespace truesum
