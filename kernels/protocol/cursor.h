// Reads and writes the program's buffers as vectors, whatever their alignment and length. Past the
// end, reads give zeros and writes do nothing, so that the algorithms see only whole vectors.

#ifndef TRUESUM_KERNELS_PROTOCOL_CURSOR_H_
#define TRUESUM_KERNELS_PROTOCOL_CURSOR_H_

#include "kernels/machine/machine.h"

namespace truesum {

// What is known of some vectors. kAligned ones are whole and on 16-byte boundaries. kShifted ones
// are whole, and consecutive across a whole warp. Of kRagged ones nothing is known. Checks of
// bounds and alignment cost more than the sum itself, so the algorithms are compiled once for each
// fit.
enum class Fit { kAligned, kShifted, kRagged };

// The host ignores alignment. The general kernels treat what is not aligned as ragged, since their
// ragged loads are nearly as quick.
template <class Format>
constexpr bool kHasShiftedFit = kLockstepThreads > 1 && !Format::kGeneral && !Format::kTidy;
template <class Format>
constexpr Fit kLoosestFit = Format::kTidy ? Fit::kAligned : Fit::kRagged;

// A position in a buffer, and the number of elements from there to its end.
template <class Element>
struct Cursor {
  Element* address;
  int32_t left;
  Fit fit = Fit::kRagged;
  // Aligned vectors leave the cache first, for the sake of a window, unless this is set.
  bool stays_cached = false;

  // Returns how many elements the vector at this position has.
  TRUESUM_INLINE int Elements() const {
    return left < kPerVector<Element> ? (left > 0 ? left : 0) : kPerVector<Element>;
  }
};

// Returns the cursor at a buffer's n-th vector. If that is not `wanted`, it counts as past the end.
template <Fit kFit = Fit::kRagged, class Element>
TRUESUM_INLINE Cursor<Element> At(Element* buffer, int64_t elements, int64_t n,
                                  bool wanted = true) {
  constexpr int32_t kFar = 1 << 30;
  const int64_t first = n * kPerVector<Element>;
  const int64_t left = kFit == Fit::kRagged ? elements - first : kPerVector<Element>;
  const auto near = static_cast<int32_t>(left < kFar ? left : kFar);
  return {buffer + first, wanted && left > 0 ? near : 0, kFit};
}

TRUESUM_INLINE bool IsAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Vector) == 0;
}

// Returns the number of elements from here to the next 16-byte boundary.
template <class Element>
TRUESUM_INLINE int HeadOf(const void* address) {
  return -reinterpret_cast<uintptr_t>(address) / sizeof(Element) % kPerVector<Element>;
}

// Loads without a branch, so that several loads are in flight together. An aligned vector that is
// not wanted is made of `filler`, and a shifted one is read all the same.
template <class Element>
TRUESUM_INLINE Vector Fetch(const Cursor<Element>& from, uint32_t filler = 0) {
  if (from.fit == Fit::kRagged) return LoadElements(from.address, from.Elements());
  if (from.fit == Fit::kShifted) return LoadUnaligned(from.address);
  if (from.stays_cached) return LoadCached(from.address, from.left > 0, Repeat(filler));
  return from.left > 0 ? LoadStreaming(from.address) : Repeat(filler);
}

// Loads in a loop over vectors of unknown fit, most of which are whole and aligned.
template <class Element>
TRUESUM_INLINE Vector Load(const Cursor<Element>& from) {
  const bool plain = from.left >= kPerVector<Element> && IsAligned(from.address);
  return __builtin_expect(plain, 1) ? LoadStreaming(from.address) : Fetch(from);
}

template <class Element>
TRUESUM_RARE void StoreRunOutOfLine(Element* to, Vector v) {
  StoreRun(to, HeadOf<Element>(to), v);
}

template <class Element>
TRUESUM_INLINE void StoreElements(Element* to, int elements, const Vector& v) {
  TRUESUM_UNROLL
  for (int i = 0; i < kPerVector<Element>; ++i) {
    if (i < elements) to[i] = ElementOf<Element>(v, i);
  }
}

template <class Element>
TRUESUM_RARE void StoreAnyhow(Element* to, int elements, Vector v) {
  if (elements == kPerVector<Element> && IsRun(to)) return StoreRun(to, HeadOf<Element>(to), v);
  StoreElements(to, elements, v);
}

// `like` may be any address with the same alignment. Many stores that share one share its checks.
template <class Element>
TRUESUM_INLINE void Store(const Cursor<Element>& to, const Vector& v, const void* like) {
  const bool whole = to.left >= kPerVector<Element>;
  if (to.fit == Fit::kShifted) {
    if (whole) StoreRun(to.address, HeadOf<Element>(like), v);
  } else if (__builtin_expect(whole && (to.fit == Fit::kAligned || IsAligned(like)), 1)) {
    to.stays_cached ? StoreCached(to.address, v) : StoreStreaming(to.address, v);
  } else if constexpr (sizeof(Element) == 1) {
    if (to.left > 0) StoreAnyhow(to.address, to.Elements(), v);  // Inline, this is a lot of code.
  } else if (whole && IsRun(to.address)) {
    StoreRunOutOfLine(to.address, v);
  } else {
    StoreElements(to.address, to.Elements(), v);
  }
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_CURSOR_H_
