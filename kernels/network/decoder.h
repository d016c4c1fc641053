// Reads a run in the code of code.h, as floats whose exact sum is the node's. Whatever the row
// holds, no read goes more than kOverreadBytes past its end.

#ifndef TRUESUM_KERNELS_NETWORK_DECODER_H_
#define TRUESUM_KERNELS_NETWORK_DECODER_H_

#include "kernels/arithmetic/bounds.h"
#include "kernels/network/group.h"

namespace truesum {

class GroupDecoder {
 public:
  // A whole warp calls this. Every coded sum counts `scalar` times. Returns the sum of the groups'
  // Sizes.
  static TRUESUM_INLINE uint32_t Open(const RunEntry& entry, const uint32_t* words, Type type,
                                      int element_bytes, float scalar,
                                      PerLane<GroupDecoder>& groups) {
    ForEachLane([&](int lane) {
      const uint64_t bits = GetBits<uint64_t>(words, lane * entry.head_bits());
      const auto scale = static_cast<uint32_t>(bits >> kCountsAndSignsBits);
      const uint32_t width = entry.least_width + (scale >> entry.top_bits & Mask(entry.width_bits));
      groups[lane].head_ = {static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32),
                            entry.most_top - static_cast<int>(scale & Mask(entry.top_bits)),
                            Clamp(static_cast<int>(width), kLeastWidth, kPlainWidth)};
    });
    const bool narrow = MostOverLanes([&](int lane) { return groups[lane].head_.width; }) <= 32;
    PerLane<uint32_t> before;
    const uint32_t sizes = ScanLanes([&](int lane) { return groups[lane].head_.Sizes(); }, &before);
    ForEachLane([&](int lane) {
      GroupDecoder& group = groups[lane];
      const uint32_t specials =
          entry.has_specials ? GetBits<uint32_t>(words, entry.specials_at() + lane * kSpecialsBits)
                             : 0;
      group.specials_ = {static_cast<uint8_t>(specials), static_cast<uint8_t>(specials >> 8)};
      group.narrow_ = narrow;
      group.type_ = type;
      group.scalar_ = scalar;
      group.members_ = static_cast<int>(entry.last_member) + 1;
      const bool plain = group.head_.plain();
      group.words_ = plain ? words + PackedWords(entry, sizes) : words;
      group.at_ =
          plain ? AddendsAt(entry, element_bytes, before[lane]) : BodyAt(entry, before[lane]);
    });
    return sizes;
  }

  // They are in addition to the terms.
  TRUESUM_INLINE Specials specials() const { return specials_; }

  // Calls work(value, scalar) for each term of sum i.
  template <class Work>
  TRUESUM_INLINE void ForEachTerm(int i, Work work) const {
    if (head_.plain()) return ForEachAddend(i, work);
    uint64_t magnitudes[kGroupElements];
    ReadMagnitudes(magnitudes);
    for (int done = 0; done < head_.width; done += kTermBits)
      work(TermOf(magnitudes[i], i, done, UnitOf(done)), scalar_);
  }

  // Adds the terms of all sums.
  TRUESUM_INLINE_ON_GPU void AddTo(Compensated (&sums)[kGroupElements]) const {
    if (narrow_) return AddCoded<uint32_t>(sums);
    if (!head_.plain()) return AddCoded<uint64_t>(sums);
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i)
      ForEachAddend(i, [&](float value, float scalar) { sums[i].Add(value, scalar); });
  }

 private:
  static constexpr int kTermBits = 24;

  static TRUESUM_INLINE uint32_t Mask(uint32_t bits) { return (1U << bits) - 1; }
  static TRUESUM_INLINE int Clamp(int value, int least, int most) {
    return value < least ? least : (value > most ? most : value);
  }

  template <class Word>
  TRUESUM_INLINE void ReadMagnitudes(Word (&magnitudes)[kGroupElements]) const {
    const uint32_t firsts = head_.FirstBits();
    const uint32_t lasts = head_.LastBits();
    uint32_t at = at_;
    head_.ForEachBody([&](int i, int length, int below) {
      const Word body = GetBits<Word>(words_, at) & ~(~Word{0} << length);
      magnitudes[i] =
          Word{firsts >> 4 * i & 7} << (head_.width - 3) | body << below | (lasts >> 4 * i & 7);
      at += length;
    });
  }

  template <class Word>
  TRUESUM_INLINE void AddCoded(Compensated (&sums)[kGroupElements]) const {
    Word magnitudes[kGroupElements];
    ReadMagnitudes(magnitudes);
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

  // A term has kTermBits of a magnitude, from bit `done` on.
  TRUESUM_INLINE float UnitOf(int done) const {
    return PowerOfTwo(Clamp(head_.top - head_.width + done, -149, 127));
  }
  template <class Word>
  TRUESUM_INLINE float TermOf(Word magnitude, int i, int done, float unit) const {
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
  bool narrow_;  // So are all groups of the run, so that a warp takes one path.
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
