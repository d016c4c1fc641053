// One lane's group of sums in the code of code.h, and the bit strings that hold it.

#ifndef TRUESUM_KERNELS_NETWORK_GROUP_H_
#define TRUESUM_KERNELS_NETWORK_GROUP_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/lanes.h"
#include "kernels/network/code.h"

namespace truesum {

// Each has a bit for every sum of a group.
struct Specials {
  uint8_t positive;
  uint8_t negative;

  // Returns what the bits say of sum i, which is 0 if that is finite.
  TRUESUM_INLINE float At(int i) const {
    return ((positive >> i & 1) != 0 ? INFINITY : 0) - ((negative >> i & 1) != 0 ? INFINITY : 0);
  }
  TRUESUM_INLINE uint32_t any() const { return positive | negative; }
  TRUESUM_INLINE void Add(const Specials& other) {
    positive |= other.positive;
    negative |= other.negative;
  }
};

// The words here have four bits for each sum, so that one operation serves all eight.
struct GroupHead {
  static constexpr uint32_t kOnes = 0x11111111;

  uint32_t counts;  // Each sum has two bits for its leading zeros, then two for its trailing ones.
  uint32_t signs;
  int top;
  int width;

  TRUESUM_INLINE bool plain() const { return width == kPlainWidth; }

  // Takes the three bits at each end of the magnitudes.
  TRUESUM_INLINE void SetCounts(uint32_t firsts, uint32_t lasts) {
    const auto zeros = [](uint32_t outer, uint32_t middle, uint32_t inner) {
      return (~outer & (middle | ~inner) & kOnes) | (~outer & ~middle & kOnes) << 1;
    };
    counts = zeros(firsts >> 2, firsts >> 1, firsts) | zeros(lasts, lasts >> 1, lasts >> 2) << 2;
  }

  // These two give the ones that the counts stand for, within the three bits at that end.
  TRUESUM_INLINE uint32_t FirstBits() const {
    return CountIs(counts, 0) << 2 | CountIs(counts, 1) << 1 | CountIs(counts, 2);
  }
  TRUESUM_INLINE uint32_t LastBits() const {
    return CountIs(counts >> 2, 0) | CountIs(counts >> 2, 1) << 1 | CountIs(counts >> 2, 2) << 2;
  }

  // Calls work(i, length, below) for each body, which has `below` bits of its magnitude after it.
  template <class Work>
  TRUESUM_INLINE void ForEachBody(Work work) const {
    const uint32_t below = Dropped(counts >> 2);
    const uint32_t both = below + Dropped(counts);
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i)
      work(i, width - static_cast<int>(both >> 4 * i & 7), static_cast<int>(below >> 4 * i & 3));
  }

  TRUESUM_INLINE uint32_t BodyBits() const {
    const uint32_t twos = counts & 0xAAAAAAAA;
    return kGroupElements * (width - 2) - CountOnes(twos | ((counts | twos >> 1) & 0x55555555));
  }

  // Summed over lanes, this has the bits of their bodies below 2^16, and the plain groups above.
  TRUESUM_INLINE uint32_t Sizes() const { return plain() ? 1U << 16 : BodyBits(); }

  // These two take one end's counts. One of 0 saves a bit, one of 1 two, and the others three.
  static TRUESUM_INLINE uint32_t Dropped(uint32_t end) {
    return kOnes + ((end | end >> 1) & kOnes) + (end >> 1 & kOnes);
  }
  static TRUESUM_INLINE uint32_t CountIs(uint32_t end, uint32_t count) {
    const uint32_t other = end ^ count * kOnes;
    return ~(other | other >> 1) & kOnes;
  }
};

// Where the parts of a run lie, from sums of GroupHead::Sizes.
TRUESUM_INLINE uint32_t BodyAt(const RunEntry& entry, uint32_t sizes) {
  return entry.bodies_at() + (sizes & 0xFFFF);
}
TRUESUM_INLINE uint32_t PackedWords(const RunEntry& entry, uint32_t all_sizes) {
  return (BodyAt(entry, all_sizes) + 31) / 32;
}
// This is in words, from the end of the packed ones.
TRUESUM_INLINE uint32_t AddendsAt(const RunEntry& entry, int element_bytes, uint32_t sizes) {
  return (entry.last_member + 1) * (1 + (sizes >> 16) * (kGroupElements / 4) * element_bytes);
}
TRUESUM_INLINE uint32_t RunWords(const RunEntry& entry, int element_bytes, uint32_t all_sizes) {
  return PackedWords(entry, all_sizes) +
         (all_sizes >> 16 != 0 ? AddendsAt(entry, element_bytes, all_sizes) : 0);
}

// Sets bits in a zeroed string in shared memory, from bit `at` on.
template <class Word>
TRUESUM_INLINE void PutBits(uint32_t* words, uint32_t at, Word bits) {
  const uint64_t low = uint64_t{bits} << at % 32;
  uint32_t* first = words + at / 32;
  SetSharedBits(first, static_cast<uint32_t>(low));
  SetSharedBits(first + 1, static_cast<uint32_t>(low >> 32));
  if constexpr (sizeof bits == 8)
    SetSharedBits(first + 2, static_cast<uint32_t>(bits >> 32 << at % 32 >> 32));
}

// Returns as many bits from `at` on as a Word has.
template <class Word>
TRUESUM_INLINE Word GetBits(const uint32_t* words, uint32_t at) {
  const auto join = [&](uint32_t low, uint32_t high) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> at % 32);
  };
  const uint32_t* first = words + at / 32;
  if constexpr (sizeof(Word) == 4) return join(first[0], first[1]);
  return static_cast<Word>(uint64_t{join(first[1], first[2])} << 32 | join(first[0], first[1]));
}

// The exponent must be from -149 to 127.
TRUESUM_INLINE float PowerOfTwo(int exponent) {
  return FloatOfBits(exponent < -126 ? 1U << (exponent + 149) : (exponent + 127) << 23);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_GROUP_H_
