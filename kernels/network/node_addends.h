// A node's addends for one run, and their exact sums as integers. Only rare sums need fp64, which
// is slow on most GPUs.

#ifndef TRUESUM_KERNELS_NETWORK_NODE_ADDENDS_H_
#define TRUESUM_KERNELS_NETWORK_NODE_ADDENDS_H_

#include "kernels/machine/rounding.h"
#include "kernels/network/group.h"
#include "kernels/sum/cursor.h"

namespace truesum {

// Each sum of a group is a whole number of units of 2^unit.
struct IntegerSums {
  int64_t sums[kGroupElements];
  int unit;
  uint32_t all_negative;  // A bit for each sum whose addends all are, so that a zero is -0.
  Specials specials;
  bool exact;
};

// The leader's own addends count as the first member's.
struct NodeAddends {
  template <class Format>
  struct Group {
    static constexpr int kWords = kGroupElements / Format::kPerWord;

    TRUESUM_INLINE void Unpack(float (&values)[kGroupElements]) const {
      TRUESUM_UNROLL
      for (int i = 0; i < kWords; ++i) Format::Unpack(words[i], values + i * Format::kPerWord);
    }
    uint32_t words[kWords];
  };

  TRUESUM_INLINE int PositionOf(int member) const {
    return member == 0 ? position : (member <= position ? member - 1 : member);
  }

  template <class Format>
  TRUESUM_INLINE Group<Format> GroupOf(int member, int lane) const {
    Group<Format> group;
    TRUESUM_UNROLL
    for (int first = 0; first < group.kWords; first += 4) {
      const uint32_t offset = PartOffset(sizeof(typename Format::Element), lane, first / 4);
      const uint32_t vector = offset / kVectorBytes;
      const Vector v = member == 0
                           ? Load(At(input, input_bytes, vector * kVectorBytes))
                           : LoadAnyStaging(staged + (PositionOf(member) * stride + vector));
      TRUESUM_UNROLL
      for (int i = 0; i < (group.kWords == 2 ? 2 : 4); ++i) {
        const bool second_half = group.kWords == 2 && offset % kVectorBytes != 0;
        group.words[first + i] = second_half ? v.words[i % 2 + 2] : v.words[i];
      }
    }
    return group;
  }

  TRUESUM_INLINE void ValuesOf(int member, int lane, float (&values)[kGroupElements]) const {
    WithFormat(type, [&](auto format) { GroupOf<decltype(format)>(member, lane).Unpack(values); });
  }

  // A magnitude that all the node's scalars share need not lengthen its sums. It travels once a
  // row.
  TRUESUM_INLINE void SetScalars(const uint64_t* by_position) {
    scalars = by_position;
    const float first = fabsf(ScalarOf(0));
    bool alike = first > 0 && first < INFINITY;
    for (int member = 1; member < members; ++member) alike &= fabsf(ScalarOf(member)) == first;
    if (alike) shared_scalar = first;
    bool all_one = true;
    for (int member = 0; member < members; ++member) all_one &= ScalarOf(member) == 1;
    if (all_one) scalars = nullptr;
  }
  // This is what remains beside the shared one.
  TRUESUM_INLINE float ScalarOf(int member) const {
    if (scalars == nullptr) return 1;
    const float whole =
        FloatOfBits(static_cast<uint32_t>(LoadRelaxed(scalars + PositionOf(member))));
    return shared_scalar != 1 ? copysignf(1, whole) : whole;
  }

  Type type;
  int members;
  int position;
  uint32_t stride;  // The ranks' staged addends lie so many vectors apart.
  const Vector* staged = nullptr;
  const char* input = nullptr;
  int32_t input_bytes = 0;
  float shared_scalar = 1;
  const uint64_t* scalars = nullptr;
};

// Adds floats in fixed point. Each level starts at a large constant, and so keeps only an addend's
// bits from its unit upwards. What it loses is exactly a float, and goes to the next level. The
// last is rounded both ways, which shows whether it has lost anything.
template <int kLevels>
class FixedPointSums {
 public:
  // Up to 2^carry_bits addends may follow, none of them larger than `most`.
  TRUESUM_INLINE FixedPointSums(float most, int carry_bits) : step_(23 - carry_bits) {
    const int wanted = static_cast<int>(BitsOfFloat(most) >> 23) + carry_bits + 2;
    const int least = 1 + (kLevels - 1) * step_;
    fits_ = wanted < 254;
    first_field_ = wanted < least || !fits_ ? least : wanted;
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      signs_[i] = kFloatSignBit;
      TRUESUM_UNROLL
      for (int level = 0; level <= kLevels; ++level)
        levels_[i][level] = FloatOfBits(StartOf(level < kLevels ? level : level - 1));
    }
  }

  TRUESUM_INLINE_ON_GPU void Add(const float (&values)[kGroupElements]) {
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      float rest = values[i];
      signs_[i] &= BitsOfFloat(rest);
      TRUESUM_UNROLL
      for (int level = 0; level + 1 < kLevels; ++level) {
        const float sum = AddNearest(levels_[i][level], rest);
        rest = SubtractNearest(rest, SubtractNearest(sum, levels_[i][level]));
        levels_[i][level] = sum;
      }
      levels_[i][kLevels - 1] = AddDown(levels_[i][kLevels - 1], rest);
      levels_[i][kLevels] = AddUp(levels_[i][kLevels], rest);
    }
  }

  TRUESUM_INLINE IntegerSums Result() const {
    IntegerSums all = {{}, first_field_ - (kLevels - 1) * step_ - 150, 0, {}, fits_};
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) {
      all.exact &= levels_[i][kLevels - 1] == levels_[i][kLevels];
      all.all_negative |= signs_[i] >> 31 << i;
      TRUESUM_UNROLL
      for (int level = 0; level < kLevels; ++level) {
        const auto units = static_cast<int32_t>(BitsOfFloat(levels_[i][level]) - StartOf(level));
        all.sums[i] =
            static_cast<int64_t>(static_cast<uint64_t>(all.sums[i]) * (1U << step_) + units);
      }
    }
    return all;
  }

 private:
  // It is 1.5 times a power of two, so a level's exponent stays the same.
  TRUESUM_INLINE uint32_t StartOf(int level) const {
    return (first_field_ - level * step_) << 23 | 1U << 22;
  }

  const int step_;
  int first_field_;
  bool fits_;
  float levels_[kGroupElements][kLevels + 1];
  uint32_t signs_[kGroupElements];
};

// Calls work(i, product) for each addend times its scalar, which a double holds exactly.
template <class Work>
TRUESUM_INLINE void ForEachProduct(const NodeAddends& addends, int lane, Work work) {
  TRUESUM_NO_UNROLL
  for (int member = 0; member < addends.members; ++member) {
    float values[kGroupElements];
    addends.ValuesOf(member, lane, values);
    const double scalar = addends.ScalarOf(member);
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) work(i, values[i] * scalar);
  }
}

// This also takes scalars that differ, and addends that are huge or special.
TRUESUM_RARE IntegerSums AddUpSlowly(NodeAddends addends, int lane) {
  IntegerSums all = {{}, 0, (1U << kGroupElements) - 1, {}, true};
  double most = 0x1p-149;
  ForEachProduct(addends, lane, [&](int i, double product) {
    if (!std::signbit(product)) all.all_negative &= ~(1U << i);
    if (std::isfinite(product)) return void(most = fmax(most, fabs(product)));
    if (!(product < 0)) all.specials.positive |= 1U << i;
    if (!(product > 0)) all.specials.negative |= 1U << i;
  });
  const int carry_bits = 64 - CountLeadingZeros(addends.members);
  all.unit = ilogb(most) + 1 + carry_bits - kMostWidth;
  if (all.unit < Fp32::kUnitExponent) all.unit = Fp32::kUnitExponent;
  const double scale = ldexp(1.0, -all.unit);
  ForEachProduct(addends, lane, [&](int i, double product) {
    const double scaled = (all.specials.any() >> i & 1) != 0 ? 0 : product * scale;
    all.exact &= trunc(scaled) == scaled;
    all.sums[i] += static_cast<int64_t>(scaled);
  });
  return all;
}

// The first members' addends stay in registers between the two passes, and others are read twice.
// They go in fours, filled up with -0, since a branch for each would cost more.
template <class Format>
TRUESUM_INLINE_ON_GPU IntegerSums AddUpQuickly(const NodeAddends& addends, int lane) {
  constexpr int kAtOnce = kLockstepThreads > 1 ? 4 : 1;
  constexpr int kHeld = 2 * kAtOnce;
  using Values = float[kGroupElements];
  NodeAddends::Group<Format> loaded[kHeld];
  TRUESUM_UNROLL
  for (int member = 0; member < kHeld; ++member) {
    for (uint32_t& word : loaded[member].words) word = Format::kIdentityWord;
    if (member < addends.members) loaded[member] = addends.GroupOf<Format>(member, lane);
  }
  Values held[kHeld];
  TRUESUM_UNROLL
  for (int member = 0; member < kHeld; ++member) loaded[member].Unpack(held[member]);
  const auto for_each_member = [&](auto work) {
    TRUESUM_UNROLL
    for (int member = 0; member < kAtOnce; ++member) work(held[member]);
    if (addends.members <= kAtOnce) return;
    TRUESUM_UNROLL
    for (int member = kAtOnce; member < kHeld; ++member) work(held[member]);
    TRUESUM_NO_UNROLL
    for (int member = kHeld; member < addends.members; ++member) {
      Values values;
      addends.GroupOf<Format>(member, lane).Unpack(values);
      work(values);
    }
  };
  float most[2] = {};
  for_each_member([&](const Values& values) {
    TRUESUM_UNROLL
    for (int i = 0; i < kGroupElements; ++i) most[i % 2] = fmaxf(most[i % 2], fabsf(values[i]));
  });
  FixedPointSums<Format::kPerWord == 1 ? 3 : 2> sums(fmaxf(most[0], most[1]),
                                                     addends.members > 8 ? 4 : 3);
  for_each_member([&](const Values& values) { sums.Add(values); });
  return sums.Result();
}

TRUESUM_INLINE IntegerSums AddUp(const NodeAddends& addends, int lane) {
  IntegerSums all = {};
  if (addends.scalars == nullptr) {
    all = WithFormat(addends.type,
                     [&](auto format) { return AddUpQuickly<decltype(format)>(addends, lane); });
  }
  if (__builtin_expect(all.exact, 1)) return all;
  // The copy is made word by word, so that the usual sums stay in registers.
  const IntegerSums slow = AddUpSlowly(addends, lane);
  all = {{}, slow.unit, slow.all_negative, slow.specials, slow.exact};
  TRUESUM_UNROLL
  for (int i = 0; i < kGroupElements; ++i) all.sums[i] = slow.sums[i];
  return all;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_NODE_ADDENDS_H_
