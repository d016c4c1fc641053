// Reads a run in the code of code.h, as floats whose exact sum is the node's. Whatever the row
// holds, no read goes more than kOverreadBytes past its end.

#ifndef TRUESUM_KERNELS_NETWORK_DECODER_H_
#define TRUESUM_KERNELS_NETWORK_DECODER_H_

#include "kernels/arithmetic/bounds.h"
#include "kernels/network/group.h"

namespace truesum {

class GroupDecoder {
 public:
  // A whole warp calls this. Every coded sum counts `scalar` times. Returns the sum of the groups' Sizes.
  static TRUESUM_INLINE uint32_t Open(const RunEntry& entry, const uint32_t* words, Type type,
                                  int element_bytes, float scalar, PerLane<GroupDecoder>& groups) {
    ForEachLane([&](int lane) {
      const uint64_t bits = GetBits(words, lane * entry.head_bits(), true);
      const auto scale = static_cast<uint32_t>(bits >> kCountsAndSignsBits);
      const uint32_t width = entry.least_width + (scale >> entry.top_bits & Mask(entry.width_bits));
      groups[lane].head_ = {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32),
                            entry.most_top - static_cast<int>(scale & Mask(entry.top_bits)),
                            Clamp(static_cast<int>(width), kLeastWidth, kPlainWidth)};
    });
    PerLane<uint32_t> before;
    const uint32_t sizes = ScanLanes([&](int lane) { return groups[lane].head_.Sizes(); }, &before);
    ForEachLane([&](int lane) {
      GroupDecoder& group = groups[lane];
      const uint64_t specials =
          entry.has_specials ? GetBits(words, entry.specials_at() + lane * kSpecialsBits, false) : 0;
      group.specials_ = {static_cast<uint8_t>(specials), static_cast<uint8_t>(specials >> 8)};
      group.type_ = type;
      group.scalar_ = scalar;
      group.members_ = static_cast<int>(entry.last_member) + 1;
      const bool plain = group.head_.plain();
      group.words_ = plain ? words + PackedWords(entry, sizes) : words;
      group.at_ = plain ? AddendsAt(entry, element_bytes, before[lane]) : BodyAt(entry, before[lane]);
    });
    return sizes;
  }

  // They are in addition to the terms.
  TRUESUM_INLINE Specials specials() const { return specials_; }

  // Calls work(value, scalar) for each term of sum i.
  template <class Work>
  TRUESUM_INLINE void ForEachTerm(int i, Work work) const {
    if (head_.plain()) return ForEachAddend(i, work);
    const uint64_t magnitude = MagnitudeAt(i, at_ + head_.BodyBits(i));
    for (int done = 0; done < head_.width; done += kTermBits)
      work(TermOf(magnitude, i, done, UnitOf(done)), scalar_);
  }

  // Adds the terms of all sums.
  TRUESUM_INLINE_ON_GPU void AddTo(Compensated (&sums)[kGroupElements]) const {
    if (head_.plain()) {
      TRUESUM_UNROLL
      for (int i = 0; i < kGroupElements; ++i)
        ForEachAddend(i, [&](float value, float scalar) { sums[i].Add(value, scalar); });
      return;
    }
    uint64_t magnitudes[kGroupElements];
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) magnitudes[i] = MagnitudeAt(i, at_ + head_.BodyBits(i));
    TRUESUM_NO_UNROLL
    for (int done = 0; done < head_.width; done += kTermBits) {
      const float unit = UnitOf(done);
      float terms[kGroupElements];
      TRUESUM_UNROLL
      for (int i = 0; i < kGroupElements; ++i) terms[i] = TermOf(magnitudes[i], i, done, unit);
      if (scalar_ == 1) {
        TRUESUM_UNROLL
        for (int i = 0; i < kGroupElements; ++i) sums[i].Add(terms[i]);
      } else {
        TRUESUM_UNROLL
        for (int i = 0; i < kGroupElements; ++i) sums[i].Add(terms[i], scalar_);
      }
    }
  }

 private:
  static constexpr int kTermBits = 24;

  static TRUESUM_INLINE uint32_t Mask(uint32_t bits) { return (1U << bits) - 1; }
  static TRUESUM_INLINE int Clamp(int value, int least, int most) {
    return value < least ? least : (value > most ? most : value);
  }

  TRUESUM_INLINE uint64_t MagnitudeAt(int i, uint32_t at) const {
    const uint32_t leading = head_.LeadingZeros(i);
    const uint32_t trailing = head_.TrailingZeros(i);
    const int below = BitsOfCount(trailing);
    const int length = head_.width - BitsOfCount(leading) - below;
    const uint64_t body = GetBits(words_, at, head_.width > 34) & ~(~uint64_t{0} << length);
    return (uint64_t{leading < 3 ? 1U : 0U} << length | body) << below | (1U << trailing & 7);
  }

  // A term has kTermBits of a magnitude, from bit `done` on.
  TRUESUM_INLINE float UnitOf(int done) const {
    return PowerOfTwo(Clamp(head_.top - head_.width + done, -149, 127));
  }
  TRUESUM_INLINE float TermOf(uint64_t magnitude, int i, int done, float unit) const {
    const uint32_t sign = head_.signs << (31 - i) & kFloatSignBit;
    const uint32_t bits = static_cast<uint32_t>(magnitude >> done) & Mask(kTermBits);
    return MultiplyNearest(static_cast<float>(bits), FloatOfBits(BitsOfFloat(unit) | sign));
  }

  static TRUESUM_RARE float ElementAt(Type type, const uint32_t* words, int n) {
    return WithFormat(type, [&](auto format) {
      using Format = decltype(format);
      return ToFloat<Format>(reinterpret_cast<const typename Format::Element*>(words)[n]);
    });
  }

  // The product of the two scalars is exact, since one of them is 1 or -1.
  template <class Work>
  TRUESUM_INLINE void ForEachAddend(int i, Work work) const {
    TRUESUM_NO_UNROLL
    for (int member = 0; member < members_; ++member) {
      work(ElementAt(type_, words_ + at_, member * kGroupElements + i),
           MultiplyNearest(FloatOfBits(words_[member]), scalar_));
    }
  }

  GroupHead head_;
  Specials specials_;
  Type type_;
  float scalar_;
  int members_;
  // These are the run and the bit at which the bodies begin. For a plain group, they are the ranks'
  // scalars and the word at which its addends begin.
  const uint32_t* words_;
  uint32_t at_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_DECODER_H_
