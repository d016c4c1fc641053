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

struct GroupHead {
  uint32_t counts;  // Each sum has two bits for its leading zeros, then two for its trailing ones.
  uint32_t signs;
  int top;
  int width;

  TRUESUM_INLINE bool plain() const { return width == kPlainWidth; }
  TRUESUM_INLINE uint32_t LeadingZeros(int i) const { return counts >> 4 * i & 3; }
  TRUESUM_INLINE uint32_t TrailingZeros(int i) const { return counts >> (4 * i + 2) & 3; }

  // Returns the length of the first so many bodies. A count of 0 saves one bit, one of 1 saves two,
  // and the others three.
  TRUESUM_INLINE uint32_t BodyBits(int elements = kGroupElements) const {
    const uint32_t twos = counts & 0xAAAAAAAA;
    const uint32_t saved = twos | ((counts | twos >> 1) & 0x55555555);
    const auto wanted = static_cast<uint32_t>((uint64_t{1} << 4 * elements) - 1);
    return elements * (width - 2) - CountOnes(saved & wanted);
  }

  // Summed over lanes, this has the bits of their bodies below 2^16, and the plain groups above.
  TRUESUM_INLINE uint32_t Sizes() const { return plain() ? 1U << 16 : BodyBits(); }
};

// The bits that a count of zeros stands for.
TRUESUM_INLINE int BitsOfCount(uint32_t count) { return count < 3 ? count + 1 : 3; }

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
TRUESUM_INLINE void PutBits(uint32_t* words, uint32_t at, uint64_t bits) {
  const uint64_t low = bits << at % 32;
  const auto high = static_cast<uint32_t>(bits >> 32 << at % 32 >> 32);
  SetSharedBits(words + at / 32, static_cast<uint32_t>(low));
  if (low >> 32 != 0) SetSharedBits(words + at / 32 + 1, static_cast<uint32_t>(low >> 32));
  if (high != 0) SetSharedBits(words + at / 32 + 2, high);
}

// Returns the 32 bits from `at` on, or 64 of them if they are `many`.
TRUESUM_INLINE uint64_t GetBits(const uint32_t* words, uint32_t at, bool many) {
  const auto join = [&](uint32_t low, uint32_t high) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> at % 32);
  };
  const uint32_t* first = words + at / 32;
  return uint64_t{many ? join(first[1], first[2]) : 0} << 32 | join(first[0], first[1]);
}

// The exponent must be from -149 to 127.
TRUESUM_INLINE float PowerOfTwo(int exponent) {
  return FloatOfBits(exponent < -126 ? 1U << (exponent + 149) : (exponent + 127) << 23);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_GROUP_H_
