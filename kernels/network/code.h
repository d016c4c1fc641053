// The lossless code for a node's exact sums.
//
// A lane codes a group of 8 sums, as signs and whole multiples of one power of two. The group's
// `width` is the number of bits that its magnitudes then need, and its `top` the exponent just
// above them. Most magnitudes begin or end with zeros. Two bits at each end count up to three of
// those, which are left out, as is the one that must follow fewer than three.
//
// A warp codes a run of 32 groups, as these parts:
//
//   heads     For each group, the 16 counts and the 8 signs. Its top and width follow, relative to
//             the run's, in as few bits as the run needs.
//   specials  Only if a sum of the run is not finite. Each has a bit for +inf and one for -inf, and
//             NaN sets both.
//   bodies    What remains of the magnitudes.
//   addends   Only if a group is plain, because its sums are too wide, or longer than its addends.
//             From the next word on come the ranks' scalars, and each such group's addends by rank.
//
// A row has an index of its runs, and then room for them in any order. Those that find no room
// there go to its overflow; see overflow.h.

#ifndef TRUESUM_KERNELS_NETWORK_CODE_H_
#define TRUESUM_KERNELS_NETWORK_CODE_H_

#include "kernels/protocol/scratch.h"

namespace truesum {

constexpr int kGroupElements = 8;
constexpr int kRunElements = kWarpThreads * kGroupElements;

constexpr int kLeastWidth = 6;  // So the two ends of a magnitude never overlap.
constexpr int kMostWidth = 62;
constexpr int kPlainWidth = 63;  // This marks a plain group.
constexpr int kMostTop = 128;    // So all parts of a magnitude are finite floats.
constexpr int kCountsAndSignsBits = 40;
constexpr int kMostHeadBits = kCountsAndSignsBits + 9 + 6;
constexpr int kSpecialsBits = 2 * kGroupElements;

// A run's entry in the index.
struct alignas(8) RunEntry {
  static constexpr uint32_t kOverflows = 1U << 31;

  // In words, from the start of the row's room, or with kOverflows from that of its overflow.
  uint32_t place;
  int32_t most_top : 9;
  uint32_t top_bits : 4;
  uint32_t least_width : 6;
  uint32_t width_bits : 3;
  uint32_t has_specials : 1;
  uint32_t last_member : 4;  // The node's ranks, less one.

  constexpr int head_bits() const { return kCountsAndSignsBits + top_bits + width_bits; }
  // The next two are in bits from the start of the run.
  constexpr uint32_t specials_at() const { return kWarpThreads * head_bits(); }
  constexpr uint32_t bodies_at() const {
    return specials_at() + has_specials * kWarpThreads * kSpecialsBits;
  }
};
static_assert(sizeof(RunEntry) == 8 && kMaxPeerRanks <= 16);

constexpr int RunVectors(int element_bytes) { return kRunElements * element_bytes / kVectorBytes; }

// Returns the bits that a row has for each element, if the largest node has so many ranks.
constexpr int CodedBits(Type type, int members) {
  constexpr int kForEight[kTypeCount] = {22, 25, 36, 17, 17};
  return kForEight[static_cast<int>(type)] +
         (members > 8 ? 2 : (members > 4 ? 0 : (members > 2 ? -1 : -3)));
}

// No run takes more, not counting its entry.
constexpr int64_t LongestRunBytes(int element_bytes, int members) {
  return RoundUp(kWarpThreads * (kMostHeadBits + kSpecialsBits) / 8, kVectorBytes) +
         int64_t{members} * (kVectorBytes + kRunElements * element_bytes);
}

// A reader of a damaged row may look so far past the room or the overflow.
constexpr int64_t kOverreadBytes = 20 << 10;
static_assert(kOverreadBytes > LongestRunBytes(4, kMaxPeerRanks) + kRunElements * kMostWidth / 8);

// A group of fp32 has two parts of a vector each, placed so that the lanes' loads fill whole cache
// lines. One of fp8 is half a vector. This returns how many bytes into the run a part lies.
constexpr uint32_t PartOffset(int element_bytes, int lane, int part) {
  if (element_bytes != 4) return lane * kGroupElements * element_bytes;
  return (lane / 8 * 16 + part * 8 + lane % 8) * kVectorBytes;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_CODE_H_
