#include "kernels/algorithms/one_shot.h"
#include "kernels/launch/unit.h"

namespace truesum {
template <class Format, int kWidth>
struct CodeOf<Kernel::kOneShot, Format, kWidth> : OneShot<Format, kWidth> {};
template const void* CollectiveEntry<kThisBackend, kThisIsGeneral, Kernel::kOneShot>(int ranks);
}  // namespace truesum
