#include "kernels/algorithms/two_shot.h"
#include "kernels/launch/unit.h"

namespace truesum {
template <class Format, int kWidth>
struct CodeOf<Kernel::kTwoShot, Format, kWidth> : TwoShot<Format, kWidth> {};
template const void* CollectiveEntry<kThisBackend, kThisIsGeneral, Kernel::kTwoShot>(int ranks);
}  // namespace truesum
