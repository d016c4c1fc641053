// What follows a sum. Every kernel, on every route, gives each finished vector to RunEpilogue,
// except that the host may do a plain store in bulk. A call that has failed gives it NaN, and may
// do so again for a vector that it has finished.

#ifndef TRUESUM_KERNELS_SUM_EPILOGUE_H_
#define TRUESUM_KERNELS_SUM_EPILOGUE_H_

#include "kernels/sum/cursor.h"
#include "kernels/sum/values.h"

namespace truesum {

// The vector belongs `offset_bytes` into an output, which is a peer's in a direct call. `to` points
// there. In a specialised kernel the type and the epilogue are constants, so it holds no code for
// the others.
template <class Unit>
TRUESUM_INLINE void RunEpilogue(const Sum& sum, [[maybe_unused]] int64_t offset_bytes,
                                const Cursor<Unit>& to, const Vector& v) {
  switch (sum.epilogue) {
    case Epilogue::kStore:
      return Store(to, v);
  }
}

// Does that for a vector of this rank's own output, of any alignment.
TRUESUM_INLINE void RunEpilogue(const Sum& sum, int64_t offset_bytes, const Vector& v) {
  RunEpilogue(sum, offset_bytes, At(sum.output, sum.bytes, offset_bytes), v);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_SUM_EPILOGUE_H_
