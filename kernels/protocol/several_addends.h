// The generic tier's sum of several addends a rank, which are too many for registers. This rank's
// lie in its input, and those of the peers in its scratch.

#ifndef TRUESUM_KERNELS_PROTOCOL_SEVERAL_ADDENDS_H_
#define TRUESUM_KERNELS_PROTOCOL_SEVERAL_ADDENDS_H_

#include "kernels/arithmetic/exact_sum.h"
#include "kernels/sum/cursor.h"

namespace truesum {

// This is read like an AddendTable. Addend n is number n % each of the rank at distance n / each.
struct SeveralAddends {
  static constexpr int kMost = AddendTable::kMost;
  static constexpr bool kMayScale = true;

  Cursor<uint8_t> own;  // At this rank's first addend.
  int64_t own_stride_bytes;
  const Vector* slots;  // Where the first addend from distance 0 would be.
  uint32_t rank_stride;
  uint32_t addend_stride;
  int each;
  int count;
  Scalars scalars;  // They go by distance.

  TRUESUM_INLINE Vector Load(int n) const {
    if (n >= each)
      return LoadAnyStaging(slots + (n / each * rank_stride + n % each * addend_stride));
    char* address = own.address + n * own_stride_bytes;
    return truesum::Load(Cursor<uint8_t>{address, own.bytes_left, address});
  }

  template <class Element>
  TRUESUM_INLINE Element At(int n, int i) const {
    const Vector v = Load(n);
    return reinterpret_cast<const Element*>(&v)[i];
  }
  TRUESUM_INLINE float ScalarAt(int n) const { return scalars[n / each]; }
};

TRUESUM_OUT_OF_LINE Vector SumOfAnyType(Type type, SeveralAddends addends, Divisor divisor) {
  return ExactSum(AnyFormat{type}, InMemory(addends, [&](int n) { return addends.Load(n); }),
                  divisor);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_SEVERAL_ADDENDS_H_
