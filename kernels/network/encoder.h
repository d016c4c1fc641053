// Writes the exact sums of a node's run in the code of code.h.

#ifndef TRUESUM_KERNELS_NETWORK_ENCODER_H_
#define TRUESUM_KERNELS_NETWORK_ENCODER_H_

#include "kernels/network/node_addends.h"

namespace truesum {

// A warp packs a run here.
struct RunBuffer {
  uint32_t words[kWarpThreads * (kMostHeadBits + kSpecialsBits + kGroupElements * kMostWidth) / 32];
};

class RunEncoder {
 public:
  // A whole warp calls this. It has `reserve` find a place for so many words, and asks where that
  // is only once they are packed.
  template <class Reserve>
  static TRUESUM_INLINE RunEntry Write(const NodeAddends& addends, int element_bytes,
                                       RunBuffer* buffer, Reserve reserve) {
    const uint32_t addend_bits = addends.members * kGroupElements * element_bytes * 8;
    PerLane<Group> groups;
    ForEachLane([&](int lane) { groups[lane] = Coded(AddUp(addends, lane), addend_bits); });
    const int most_width = MostOverLanes([&](int lane) { return groups[lane].head.width; });
    RunEntry entry = EntryOf(groups, most_width, addends.members);
    PerLane<uint32_t> before;
    const uint32_t sizes = ScanLanes([&](int lane) { return groups[lane].head.Sizes(); }, &before);
    const uint32_t packed = PackedWords(entry, sizes);
    const auto locate = reserve(RunWords(entry, element_bytes, sizes));

    const auto for_each_word = [&](auto work) {
      ForEachLane([&](int lane) {
        TRUESUM_NO_UNROLL
        for (uint32_t i = lane; i < packed; i += kWarpThreads) work(i);
      });
    };
    for_each_word([&](uint32_t i) { buffer->words[i] = 0; });
    SyncLanes();
    ForEachLane([&](int lane) {
      const Group& group = groups[lane];
      PackHead(entry, group, lane, buffer->words);
      if (most_width <= 32) {
        PackBodies<uint32_t>(group, BodyAt(entry, before[lane]), buffer->words);
      } else if (!group.head.plain()) {
        PackBodies<uint64_t>(group, BodyAt(entry, before[lane]), buffer->words);
      }
    });
    SyncLanes();
    uint32_t place = 0;
    uint32_t* to = locate(&place);
    for_each_word([&](uint32_t i) { to[i] = buffer->words[i]; });
    if (sizes >> 16 != 0) {
      ForEachLane([&](int lane) {
        const uint32_t at = AddendsAt(entry, element_bytes, before[lane]);
        CopyAddends(addends, lane, to + packed, groups[lane].head.plain() ? at : 0);
      });
    }
    entry.place = place;
    return entry;
  }

 private:
  static constexpr int kNoTop = -256;  // That of a group whose top does not matter.

  struct Group {
    GroupHead head;
    Specials specials;
    uint64_t magnitudes[kGroupElements];
  };

  // Copies the lane's scalar, and its addends unless `at` is 0.
  static TRUESUM_RARE void CopyAddends(NodeAddends addends, int lane, uint32_t* to, uint32_t at) {
    if (lane < addends.members) to[lane] = BitsOfFloat(addends.ScalarOf(lane));
    if (at == 0) return;
    WithFormat(addends.type, [&](auto format) {
      TRUESUM_NO_UNROLL
      for (int member = 0; member < addends.members; ++member) {
        const auto group = addends.GroupOf<decltype(format)>(member, lane);
        for (const uint32_t word : group.words) to[at++] = word;
      }
    });
  }

  static TRUESUM_INLINE Group Coded(const IntegerSums& integers, uint32_t addend_bits) {
    Group group;
    group.specials = integers.specials;
    GroupHead& head = group.head;
    head.signs = integers.all_negative;
    uint64_t all = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      const auto sum = static_cast<uint64_t>(integers.sums[i]);
      head.signs |= static_cast<uint32_t>(sum >> 63) << i;
      all |= group.magnitudes[i] = sum >> 63 != 0 ? -sum : sum;
    }

    const int unused = 63 - CountLeadingZeros((all & -all) | (all == 0 ? 1 : 0));
    head.width = 64 - CountLeadingZeros(all >> unused | 1U << (kLeastWidth - 1));
    head.top = all == 0 ? kNoTop : integers.unit + unused + head.width;
    uint32_t firsts = 0;
    uint32_t lasts = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      const uint64_t magnitude = group.magnitudes[i] >>= unused;
      firsts += static_cast<uint32_t>(magnitude >> (head.width - 3)) << 4 * i;
      lasts += static_cast<uint32_t>(magnitude & 7) << 4 * i;
    }
    head.SetCounts(firsts, lasts);
    if (!integers.exact || head.width > kMostWidth || head.top > kMostTop ||
        head.BodyBits() > addend_bits) {
      head = {0, 0, kNoTop, kPlainWidth};
      group.specials = {};
    }
    return group;
  }

  // Groups without a top get the run's.
  static TRUESUM_INLINE RunEntry EntryOf(PerLane<Group>& groups, int most_width, int members) {
    const auto most = [&](auto of) { return MostOverLanes([&](int n) { return of(groups[n]); }); };
    const auto bits_for = [](int range) { return 63 - CountLeadingZeros(uint32_t{2} * range + 1); };
    const int most_top = most([](const Group& group) { return group.head.top; });
    ForEachLane([&](int lane) {
      if (groups[lane].head.top == kNoTop) groups[lane].head.top = most_top;
    });
    const int least_width = -most([](const Group& group) { return -group.head.width; });
    RunEntry entry = {};
    entry.most_top = most_top;
    entry.top_bits = bits_for(most([&](const Group& group) { return most_top - group.head.top; }));
    entry.least_width = least_width;
    entry.width_bits = bits_for(most_width - least_width);
    entry.has_specials = most([](const Group& group) { return group.specials.any() != 0 ? 1 : 0; });
    entry.last_member = members - 1;
    return entry;
  }

  static TRUESUM_INLINE void PackHead(const RunEntry& entry, const Group& group, int lane,
                                      uint32_t* words) {
    const GroupHead& head = group.head;
    const uint32_t scale = (entry.most_top - head.top) | (head.width - entry.least_width)
                                                             << entry.top_bits;
    PutBits(words, lane * entry.head_bits(),
            uint64_t{head.signs | scale << kGroupElements} << 32 | head.counts);
    if (entry.has_specials) {
      PutBits(words, entry.specials_at() + lane * kSpecialsBits,
              uint32_t{group.specials.positive} | group.specials.negative << kGroupElements);
    }
  }

  template <class Word>
  static TRUESUM_INLINE void PackBodies(const Group& group, uint32_t at, uint32_t* words) {
    group.head.ForEachBody([&](int i, int length, int below) {
      const Word magnitude = static_cast<Word>(group.magnitudes[i]);
      PutBits(words, at, static_cast<Word>(magnitude >> below & ~(~Word{0} << length)));
      at += length;
    });
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_ENCODER_H_
