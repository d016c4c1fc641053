#include "kernels/algorithms/direct.h"
#include "kernels/launch/unit.h"

namespace truesum {
template <class Format, int kWidth>
struct CodeOf<Kernel::kDirect, Format, kWidth> : Direct<Format, kWidth> {};
template const void* CollectiveEntry<kThisBackend, kThisIsGeneral, Kernel::kDirect>(int ranks);
}  // namespace truesum
