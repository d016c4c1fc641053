// How the kernels of an index_add find and report an index that is out of range.

#ifndef TRUESUM_KERNELS_OPS_BAD_INDEX_CUH_
#define TRUESUM_KERNELS_OPS_BAD_INDEX_CUH_

#include "kernels/ops/pieces.cuh"

// The assertion here is part of the interface.
#undef NDEBUG
#include <cassert>

namespace truesum::ops {

// The first position whose index is out of range. It starts as zeroed memory, which means none.
struct BadIndex {
  TRUESUM_INLINE void Note(int64_t position) {
    atomicMax(&inverse, ~static_cast<Word64>(position));
  }

  TRUESUM_INLINE bool found() const { return inverse != 0; }

  // Tells the caller, once all have been noted, and returns whether there is one.
  TRUESUM_INLINE bool Report(const IndexAddJob& job) const {
    if (ThreadInGrid() != 0) return found();
    if (job.bad_index != nullptr) {
      *job.bad_index = static_cast<int64_t>(~inverse);
    } else {
      assert(!found() && "truesum: an index of index_add is out of range");
    }
    return found();
  }

  Word64 inverse;
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_BAD_INDEX_CUH_
