// Reads and writes the program's tensors as vectors, whatever their alignment and length. Past the
// end, reads give zeros and writes do nothing, so that the algorithms see only whole vectors.

#ifndef TRUESUM_KERNELS_SUM_CURSOR_H_
#define TRUESUM_KERNELS_SUM_CURSOR_H_

#include "kernels/machine/machine.h"

namespace truesum {

// What is known of some vectors. kAligned ones are whole and on 16-byte boundaries. kShifted ones
// are whole, and consecutive across a whole warp. Of kRagged ones nothing is known. Checks of
// bounds and alignment cost more than the sum itself, so each of these has its own code.
enum class Alignment { kAligned, kShifted, kRagged };

// A position in a tensor whose address and length are multiples of a Unit.
template <class Unit = uint8_t>
struct Cursor {
  char* address;
  int32_t bytes_left;
  const void* like;  // It has the same alignment. Many stores that share one share its checks.
  Alignment alignment = Alignment::kRagged;
  // Aligned vectors leave the cache first, for the sake of a staging buffer, unless this is set.
  bool stays_cached = false;

  TRUESUM_INLINE Unit* units() const { return reinterpret_cast<Unit*>(address); }
  TRUESUM_INLINE bool whole() const { return bytes_left >= kVectorBytes; }

  // Returns how many units the vector at this position has.
  TRUESUM_INLINE int Count() const {
    const int left = bytes_left >> (sizeof(Unit) / 2);
    return left < kPerVector<Unit> ? (left > 0 ? left : 0) : kPerVector<Unit>;
  }
};

// Returns the cursor `offset` bytes into a tensor of so many `bytes`. A 32-bit offset makes quicker
// code, and needs a tensor of less than 2 GiB.
template <class Unit = uint8_t, class Offset>
TRUESUM_INLINE Cursor<Unit> At(const void* tensor, int64_t bytes, Offset offset) {
  constexpr int32_t kFar = 1 << 30;
  char* address = static_cast<char*>(const_cast<void*>(tensor)) + offset;
  const int64_t left = bytes - offset;
  if (sizeof offset == 4) return {address, static_cast<int32_t>(left), address};
  return {address, left > 0 ? static_cast<int32_t>(left < kFar ? left : kFar) : 0, address};
}

TRUESUM_INLINE bool IsAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Vector) == 0;
}

// Returns the number of units from here to the next 16-byte boundary.
template <class Unit>
TRUESUM_INLINE int HeadOf(const void* address) {
  return -reinterpret_cast<uintptr_t>(address) / sizeof(Unit) % kPerVector<Unit>;
}

// Loads without a branch, so that several loads are in flight together. An aligned vector past the
// end is made of `filler`, and a shifted one is read all the same.
template <class Unit>
TRUESUM_INLINE Vector Fetch(const Cursor<Unit>& from, uint32_t filler = 0) {
  if (from.alignment == Alignment::kRagged) return LoadElements(from.units(), from.Count());
  if (from.alignment == Alignment::kShifted) return LoadUnaligned(from.units());
  if (from.stays_cached) return LoadCached(from.address, from.bytes_left > 0, Repeat(filler));
  return from.bytes_left > 0 ? LoadStreaming(from.address) : Repeat(filler);
}

// Loads in a loop over vectors of unknown alignment, most of which are whole and aligned.
template <class Unit>
TRUESUM_INLINE Vector Load(const Cursor<Unit>& from) {
  const bool aligned = from.whole() && IsAligned(from.address);
  return __builtin_expect(aligned, 1) ? LoadStreaming(from.address) : Fetch(from);
}

template <class Unit>
TRUESUM_RARE void StoreRunOutOfLine(Unit* to, Vector v) {
  StoreRun(to, HeadOf<Unit>(to), v);
}

template <class Unit>
TRUESUM_INLINE void StoreUnits(Unit* to, int count, const Vector& v) {
  TRUESUM_UNROLL
  for (int i = 0; i < kPerVector<Unit>; ++i) {
    if (i < count) to[i] = ElementOf<Unit>(v, i);
  }
}

template <class Unit>
TRUESUM_RARE void StoreAnyhow(Unit* to, int count, Vector v) {
  if (count == kPerVector<Unit> && IsRun(to)) return StoreRun(to, HeadOf<Unit>(to), v);
  StoreUnits(to, count, v);
}

template <class Unit>
TRUESUM_INLINE void Store(const Cursor<Unit>& to, const Vector& v) {
  const bool aligned = to.alignment == Alignment::kAligned || IsAligned(to.like);
  if (to.alignment == Alignment::kShifted) {
    if (to.whole()) StoreRun(to.units(), HeadOf<Unit>(to.like), v);
  } else if (__builtin_expect(to.whole() && aligned, 1)) {
    to.stays_cached ? StoreCached(to.address, v) : StoreStreaming(to.address, v);
  } else if constexpr (sizeof(Unit) == 1 || kLockstepThreads == 1) {
    if (to.bytes_left > 0)
      StoreAnyhow(to.units(), to.Count(), v);  // Inline, this is a lot of code.
  } else if (to.whole() && IsRun(to.address)) {
    StoreRunOutOfLine(to.units(), v);
  } else {
    StoreUnits(to.units(), to.Count(), v);
  }
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_SUM_CURSOR_H_
