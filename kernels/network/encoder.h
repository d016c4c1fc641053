// Adds up a node's addends exactly, and writes the sums in the code of code.h. Only rare sums
// need fp64, which is slow on most GPUs.

#ifndef TRUESUM_KERNELS_NETWORK_ENCODER_H_
#define TRUESUM_KERNELS_NETWORK_ENCODER_H_

#include "kernels/arithmetic/bounds.h"
#include "kernels/network/group.h"

namespace truesum {

// A magnitude that all of a node's scalars share need not lengthen its sums. It travels once a row.
struct NodeScalars {
  template <class Node>
  TRUESUM_INLINE explicit NodeScalars(const Node& node) : shared(fabsf(node.ScalarOf(0))) {
    const int members = node.members();
    bool alike = shared > 0 && shared < INFINITY;
    for (int member = 0; member < members; ++member) {
      own[member] = node.ScalarOf(member);
      alike &= fabsf(own[member]) == shared;
    }
    if (!alike) shared = 1;
    for (int member = 0; member < members; ++member) {
      if (alike) own[member] = copysignf(1, own[member]);
      multiply |= own[member] != 1;
    }
  }

  float shared;
  float own[kMaxPeerRanks];
  bool multiply = false;
};

// A warp packs a run here.
struct RunBuffer {
  uint32_t words[kWarpThreads * (kMostHeadBits + kSpecialsBits + kGroupElements * kMostWidth) / 32];
};

// load(member, n) gives the run's n-th vector of that rank's addends.
template <class Load>
class RunEncoder {
 public:
  TRUESUM_INLINE RunEncoder(Type type, int members, const NodeScalars& scalars, Load load)
      : type_(type), members_(members), scalars_(scalars), load_(load) {}

  // A whole warp calls this. reserve(words, &place) must return where so many go, and set `place`.
  template <class Reserve>
  TRUESUM_INLINE RunEntry Write(RunBuffer* buffer, Reserve reserve) const {
    PerLane<Group> groups;
    ForEachLane([&](int lane) { groups[lane] = GroupOf(lane); });
    RunEntry entry = EntryOf(groups);
    PerLane<uint32_t> before;
    const uint32_t sizes = ScanLanes([&](int lane) { return groups[lane].head.Sizes(); }, &before);
    const uint32_t packed = PackedWords(entry, sizes);
    uint32_t* to = reserve(RunWords(entry, ElementBytes(), sizes), &entry.place);

    const auto for_each_word = [&](auto work) {
      ForEachLane([&](int lane) {
        for (uint32_t i = lane; i < packed; i += kWarpThreads) work(i);
      });
    };
    for_each_word([&](uint32_t i) { buffer->words[i] = 0; });
    SyncLanes();
    ForEachLane([&](int lane) { Pack(entry, groups[lane], lane, before[lane], buffer->words); });
    SyncLanes();
    for_each_word([&](uint32_t i) { to[i] = buffer->words[i]; });
    if (sizes >> 16 == 0) return entry;
    ForEachLane([&](int lane) {
      if (lane < members_) to[packed + lane] = BitsOfFloat(scalars_.own[lane]);
      if (groups[lane].head.plain())
        CopyAddends(*this, lane, to + packed + AddendsAt(entry, ElementBytes(), before[lane]));
    });
    return entry;
  }

 private:
  static constexpr int kNoTop = -256;  // That of a group whose top does not matter.

  // Each sum is a whole number of units of 2^-shift.
  struct Integers {
    int64_t sums[kGroupElements];
    int shift;
    uint32_t negative_zeros;
    Specials specials;
    bool exact;
  };

  struct Group {
    GroupHead head;
    Specials specials;
    uint64_t magnitudes[kGroupElements];
  };

  template <class Format>
  struct Addend {
    static constexpr int kElementBytes = sizeof(typename Format::Element);
    static constexpr int kWords = kGroupElements / Format::kPerWord;

    TRUESUM_INLINE float At(int i) const {
      return FloatAt<Format>(Repeat(words[i / Format::kPerWord]), i % Format::kPerWord);
    }
    uint32_t words[kWords];
  };

  TRUESUM_INLINE int ElementBytes() const {
    return WithFormat(type_, [](auto format) { return Addend<decltype(format)>::kElementBytes; });
  }

  template <class Format>
  TRUESUM_INLINE Addend<Format> AddendOf(int member, int lane) const {
    Addend<Format> addend;
    TRUESUM_UNROLL
    for (int first = 0; first < addend.kWords; first += 4) {
      const uint32_t offset = PartOffset(addend.kElementBytes, lane, first / 4);
      const Vector v = load_(member, offset / kVectorBytes);
      TRUESUM_UNROLL
      for (int i = 0; i < 4 && i < addend.kWords; ++i) {
        const bool second_half = addend.kWords == 2 && offset % kVectorBytes != 0;
        addend.words[first + i] = second_half ? v.words[i % 2 + 2] : v.words[i];
      }
    }
    return addend;
  }

  template <class Format>
  TRUESUM_INLINE_ON_GPU void AddUp(int lane, Compensated (&sums)[kGroupElements]) const {
    constexpr int kAtOnce = kLockstepThreads > 1 ? 4 : 1;
    TRUESUM_UNROLL
    for (Compensated& sum : sums) sum = {-0.0F, {0, 0}};
    TRUESUM_NO_UNROLL
    for (int done = 0; done < members_ && scalars_.multiply; ++done) {
      const Addend<Format> addend = AddendOf<Format>(done, lane);
      TRUESUM_UNROLL
      for (int i = 0; i < kGroupElements; ++i) sums[i].Add(addend.At(i), scalars_.own[done]);
    }
    TRUESUM_NO_UNROLL
    for (int done = 0; done < members_ && !scalars_.multiply; done += kAtOnce) {
      Addend<Format> addends[kAtOnce];
      TRUESUM_UNROLL
      for (int n = 0; n < kAtOnce; ++n) {
        if (done + n < members_) addends[n] = AddendOf<Format>(done + n, lane);
      }
      TRUESUM_UNROLL
      for (int n = 0; n < kAtOnce; ++n) {
        if (done + n >= members_) break;
        TRUESUM_UNROLL
        for (int i = 0; i < kGroupElements; ++i) sums[i].Add(addends[n].At(i));
      }
    }
  }

  // Calls work(i, product) for each addend times its scalar, which a double holds exactly.
  template <class Work>
  TRUESUM_INLINE void ForEachProduct(int lane, Work work) const {
    TRUESUM_NO_UNROLL
    for (int member = 0; member < members_; ++member) {
      float values[kGroupElements];
      WithFormat(type_, [&](auto format) {
        const auto addend = AddendOf<decltype(format)>(member, lane);
        TRUESUM_UNROLL
        for (int i = 0; i < kGroupElements; ++i) values[i] = addend.At(i);
      });
      TRUESUM_UNROLL
      for (int i = 0; i < kGroupElements; ++i) work(i, double{values[i]} * scalars_.own[member]);
    }
  }

  // This also takes sums that overflow or are special, and some that two floats cannot hold.
  static TRUESUM_RARE Integers AddUpSlowly(RunEncoder self, int lane) {
    Integers all = {{}, 0, (1U << kGroupElements) - 1, {}, true};
    double most = 0x1p-149;
    self.ForEachProduct(lane, [&](int i, double product) {
      if (product != 0 || !std::signbit(product)) all.negative_zeros &= ~(1U << i);
      if (std::isfinite(product)) return void(most = fmax(most, fabs(product)));
      if (!(product < 0)) all.specials.positive |= 1U << i;
      if (!(product > 0)) all.specials.negative |= 1U << i;
    });
    const int carry_bits = 64 - CountLeadingZeros(self.members_);
    all.shift = kMostWidth - 1 - carry_bits - ilogb(most);
    if (all.shift > -Fp32::kUnitExponent) all.shift = -Fp32::kUnitExponent;
    const double scale = ldexp(1.0, all.shift);
    self.ForEachProduct(lane, [&](int i, double product) {
      const double scaled = (all.specials.any() >> i & 1) != 0 ? 0 : product * scale;
      all.exact &= trunc(scaled) == scaled;
      all.sums[i] += static_cast<int64_t>(scaled);
    });
    return all;
  }

  static TRUESUM_RARE void CopyAddends(RunEncoder self, int lane, uint32_t* to) {
    WithFormat(self.type_, [&](auto format) {
      TRUESUM_NO_UNROLL
      for (int member = 0; member < self.members_; ++member) {
        const auto addend = self.template AddendOf<decltype(format)>(member, lane);
        for (const uint32_t word : addend.words) *to++ = word;
      }
    });
  }

  static TRUESUM_INLINE Integers IntegersOf(const Compensated (&sums)[kGroupElements]) {
    Integers all;
    all.negative_zeros = 0;
    all.specials = {};
    all.exact = true;
    float most = 0;
    TRUESUM_UNROLL
    for (const Compensated& sum : sums) {
      all.exact &= sum.errors.lower == sum.errors.upper;
      most = fmaxf(most, fmaxf(fabsf(sum.head), fabsf(sum.errors.upper)));
    }
    if (!all.exact) return all;
    // This brings each term below 2^(kMostWidth - 1). It may be too large for one float.
    all.shift = kMostWidth + 125 - static_cast<int>(BitsOfFloat(most) >> 23);
    const float scales[] = {PowerOfTwo(all.shift / 2), PowerOfTwo(all.shift - all.shift / 2)};
    const auto integer = [&](float term) {
      const float scaled = MultiplyNearest(MultiplyNearest(term, scales[0]), scales[1]);
      all.exact &= (truncf(scaled) == scaled) & ((scaled != 0) | (term == 0));
      return static_cast<int64_t>(scaled);
    };
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      all.sums[i] = integer(sums[i].head) + integer(sums[i].errors.upper);
      if (BitsOfFloat(sums[i].head) == kFloatSignBit) all.negative_zeros |= 1U << i;
    }
    return all;
  }

  TRUESUM_INLINE Group GroupOf(int lane) const {
    Compensated sums[kGroupElements];
    WithFormat(type_, [&](auto format) { AddUp<decltype(format)>(lane, sums); });
    Integers integers = IntegersOf(sums);
    if (!integers.exact) integers = AddUpSlowly(*this, lane);
    Group group = Coded(integers);
    const uint32_t addend_bits = members_ * kGroupElements * ElementBytes() * 8;
    if (!integers.exact || group.head.top > kMostTop || group.head.BodyBits() > addend_bits) {
      group.head = {0, 0, kNoTop, kPlainWidth};
      group.specials = {};
    }
    return group;
  }

  static TRUESUM_INLINE Group Coded(const Integers& integers) {
    Group group;
    group.specials = integers.specials;
    GroupHead& head = group.head;
    head.signs = integers.negative_zeros;
    uint64_t all = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      const int64_t sum = integers.sums[i];
      if (sum < 0) head.signs |= 1U << i;
      all |= group.magnitudes[i] = sum < 0 ? -sum : sum;
    }

    const int unused = all == 0 ? 0 : 63 - CountLeadingZeros(all & -all);
    head.width = 64 - CountLeadingZeros(all >> unused | 1U << (kLeastWidth - 1));
    head.top = all == 0 ? kNoTop : unused + head.width - integers.shift;
    head.counts = 0;
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      // Each table has two bits for every value of an end's three.
      constexpr uint32_t kLeadingZeros = 0x005B;
      constexpr uint32_t kTrailingZeros = 0x1213;
      const uint64_t magnitude = group.magnitudes[i] >>= unused;
      const auto first = static_cast<uint32_t>(magnitude >> (head.width - 3));
      const auto last = static_cast<uint32_t>(magnitude & 7);
      head.counts |= ((kLeadingZeros >> 2 * first & 3) | (kTrailingZeros >> 2 * last & 3) << 2)
                     << 4 * i;
    }
    return group;
  }

  // Groups without a top get the run's.
  TRUESUM_INLINE RunEntry EntryOf(PerLane<Group>& groups) const {
    const auto most = [&](auto of) { return MostOverLanes([&](int n) { return of(groups[n]); }); };
    const auto bits_for = [](int range) { return 63 - CountLeadingZeros(2 * range + 1); };
    const int most_top = most([](const Group& group) { return group.head.top; });
    ForEachLane([&](int lane) {
      if (groups[lane].head.top == kNoTop) groups[lane].head.top = most_top;
    });
    const int least_width = -most([](const Group& group) { return -group.head.width; });
    RunEntry entry = {};
    entry.most_top = most_top;
    entry.top_bits = bits_for(most([&](const Group& group) { return most_top - group.head.top; }));
    entry.least_width = least_width;
    entry.width_bits =
        bits_for(most([&](const Group& group) { return group.head.width - least_width; }));
    entry.has_specials = most([](const Group& group) { return group.specials.any() != 0 ? 1 : 0; });
    entry.last_member = members_ - 1;
    return entry;
  }

  static TRUESUM_INLINE void Pack(const RunEntry& entry, const Group& group, int lane,
                                  uint32_t before, uint32_t* words) {
    const GroupHead& head = group.head;
    const uint32_t scale =
        (entry.most_top - head.top) | (head.width - entry.least_width) << entry.top_bits;
    PutBits(words, lane * entry.head_bits(),
            uint64_t{head.signs | scale << kGroupElements} << 32 | head.counts);
    if (group.specials.any() != 0) {
      PutBits(words, entry.specials_at() + lane * kSpecialsBits,
              group.specials.positive | group.specials.negative << kGroupElements);
    }
    if (head.plain()) return;
    uint32_t at = BodyAt(entry, before);
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      const int below = BitsOfCount(head.TrailingZeros(i));
      const int length = head.width - BitsOfCount(head.LeadingZeros(i)) - below;
      PutBits(words, at, group.magnitudes[i] >> below & ~(~uint64_t{0} << length));
      at += length;
    }
  }

  const Type type_;
  const int members_;
  const NodeScalars& scalars_;
  const Load load_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_ENCODER_H_
