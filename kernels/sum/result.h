// Stores a finished vector of a sum in this rank's own output, whatever its alignment.

#ifndef TRUESUM_KERNELS_SUM_RESULT_H_
#define TRUESUM_KERNELS_SUM_RESULT_H_

#include "kernels/sum/cursor.h"
#include "kernels/sum/values.h"

namespace truesum {

TRUESUM_INLINE void StoreResult(const Sum& sum, int64_t offset_bytes, const Vector& v) {
  Store(At(sum.output, sum.bytes, offset_bytes), v);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_SUM_RESULT_H_
