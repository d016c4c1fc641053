// Gives many arrays to one kernel, since a model has hundreds of small gradients.

#ifndef TRUESUM_KERNELS_ACCUMULATE_BATCH_CUH_
#define TRUESUM_KERNELS_ACCUMULATE_BATCH_CUH_

#include <vector>

#include "kernels/machine/portable.h"

namespace truesum::ops {

// A block takes kBlockElements consecutive elements of one part.
template <class Part, int kBlockElements>
struct Batch {
  static constexpr int kMostParts = 64;  // A kernel's parameters hold 4 KiB.

  struct Share {
    Part part;
    int64_t first_element;
  };

  // Calls launch(batch, blocks) for as many batches as the parts need.
  template <class Launch>
  static void ForEach(const std::vector<Part>& parts, const Launch& launch) {
    Batch batch = {};
    int64_t blocks = 0;
    for (const Part& part : parts) {
      batch.first_blocks[batch.count] = static_cast<uint32_t>(blocks);
      batch.parts[batch.count++] = part;
      blocks += DivideUp(part.elements, kBlockElements);
      if (batch.count < kMostParts && &part != &parts.back()) continue;
      if (blocks != 0) launch(batch, blocks);
      batch.count = 0;
      blocks = 0;
    }
  }

  TRUESUM_INLINE Share ThisBlocksShare() const {
    int found = 0;
    TRUESUM_UNROLL
    for (int step = kMostParts / 2; step > 0; step /= 2) {
      if (found + step < count && first_blocks[found + step] <= blockIdx.x) found += step;
    }
    return {parts[found], int64_t{blockIdx.x - first_blocks[found]} * kBlockElements};
  }

  int count;
  uint32_t first_blocks[kMostParts];
  Part parts[kMostParts];
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_BATCH_CUH_
