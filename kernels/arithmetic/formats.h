// A format holds all that differs between types. No algorithm names a type.

#ifndef TRUESUM_KERNELS_ARITHMETIC_FORMATS_H_
#define TRUESUM_KERNELS_ARITHMETIC_FORMATS_H_

#include <cstring>
#include <type_traits>

#include "kernels/arithmetic/conversions.h"
#include "kernels/arithmetic/types.h"
#include "kernels/machine/portable.h"
#include "truesum/atomic_add.h"

namespace truesum {

// The constants of a type that is laid out as in IEEE 754: sign, exponent, fraction.
template <Type kType, class Bits>
struct BinaryFormat {
  using Element = Bits;
  static_assert(sizeof(Element) == InfoOf(kType).element_bytes);

  static constexpr int kPerWord = kPerVector<Element> / 4;
  static constexpr int kExponentBits = InfoOf(kType).exponent_bits;
  static constexpr int kFractionBits = 8 * sizeof(Element) - 1 - kExponentBits;
  // The smallest subnormal is 2^kUnitExponent, and every finite value is a multiple of that unit.
  static constexpr int kUnitExponent = 2 - (1 << (kExponentBits - 1)) - kFractionBits;

  static constexpr Element kSignBit = Element{1} << (kExponentBits + kFractionBits);
  static constexpr Element kMagnitudeBits = kSignBit - 1;
  static constexpr Element kInfinity = kSignBit - (Element{1} << kFractionBits);
  static constexpr Element kLargest = kInfinity - 1;
  static constexpr Element kLeastNan = kInfinity + 1;
  static constexpr Element kOverflow = kInfinity;  // What a result becomes beyond kLargest.
  static constexpr Element kNan = kMagnitudeBits;  // This is the only NaN that a result holds.
  static constexpr uint32_t kIdentityWord = InfoOf(kType).identity_word;
  static constexpr uint32_t kNanWord = ~kIdentityWord;
  static constexpr bool kHasAtomics = InfoOf(kType).has_atomics;
  static constexpr bool kConvertsInSimd = false;
};

// Each type adds functions to its constants. The first two work on one word and floats, and with
// kConvertsInSimd also on the host's SIMD registers of them.
//
//   Unpack         converts a word to kPerWord floats, exactly.
//   Pack           rounds kPerWord floats to a word, to nearest even. A scalar NaN becomes kNan. A
//                  NaN in a register stays some NaN, provided that it came from unpacked values.
//   AddAtomically  adds a vector to one in a peer's memory, if the type has atomics.
template <Type kType>
struct FormatOf;

template <>
struct FormatOf<Type::kBf16> : BinaryFormat<Type::kBf16, uint16_t> {
  static constexpr bool kConvertsInSimd = true;

  // A bf16 is the upper half of the fp32 that equals it.
  template <class Word, class Float>
  static TRUESUM_INLINE void Unpack(const Word& word, Float* floats) {
    const Word bits[2] = {word << 16, word & 0xFFFF0000U};
    for (int i = 0; i < 2; ++i) memcpy(&floats[i], &bits[i], sizeof word);
  }

  template <class Float, class Word>
  static TRUESUM_INLINE void Pack(const Float* floats, Word* word) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(*word) : "f"(floats[1]), "f"(floats[0]));
#else
    Word bits[2];
    TRUESUM_UNROLL
    for (int i = 0; i < 2; ++i) {
      memcpy(&bits[i], &floats[i], sizeof *word);
      bits[i] += 0x7FFFU + (bits[i] >> 16 & 1U);
      if constexpr (std::is_same_v<Float, float>) {
        if (floats[i] != floats[i]) bits[i] = kNanWord;  // NOLINT(misc-redundant-expression)
      }
    }
    *word = bits[0] >> 16 | (bits[1] & 0xFFFF0000U);
#endif
  }

  template <Atomics kAtomics>
  static TRUESUM_INLINE void AddAtomically(Vector* to, const Vector& v) {
    AtomicAddVector<Scope::kSystem, kAtomics>(reinterpret_cast<Element*>(to),
                                              {{v.words[0], v.words[1], v.words[2], v.words[3]}});
  }
};

template <>
struct FormatOf<Type::kFp16> : BinaryFormat<Type::kFp16, uint16_t> {
  static TRUESUM_INLINE void Unpack(uint32_t word, float* floats) {
#ifdef __CUDA_ARCH__
    asm("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(floats[0]), "=f"(floats[1])
        : "r"(word));
#else
    UnpackByHand<FormatOf>(word, floats);
#endif
  }

  static TRUESUM_INLINE void Pack(const float* floats, uint32_t* word) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(*word) : "f"(floats[1]), "f"(floats[0]));
#else
    *word = PackByHand<FormatOf>(floats);
#endif
  }

  template <Atomics kAtomics>
  static TRUESUM_INLINE void AddAtomically(Vector* to, const Vector& v) {
    AtomicAddVector<Scope::kSystem, kAtomics, Half::kFp16>(
        reinterpret_cast<Element*>(to), {{v.words[0], v.words[1], v.words[2], v.words[3]}});
  }
};

template <>
struct FormatOf<Type::kFp32> : BinaryFormat<Type::kFp32, uint32_t> {
  static TRUESUM_INLINE void Unpack(uint32_t word, float* floats) { *floats = FloatOfBits(word); }

  static TRUESUM_INLINE void Pack(const float* floats, uint32_t* word) {
    const uint32_t bits = BitsOfFloat(*floats);
    *word = (bits & kMagnitudeBits) > kInfinity ? kNan : bits;
  }
};

using Fp32 = FormatOf<Type::kFp32>;

// Both fp8 types saturate, as NCCL's sums do. E4M3 has no infinity: it spends those bits on larger
// values, and keeps only its very last pattern for NaN.
template <Type kType>
struct Fp8Format : BinaryFormat<kType, uint8_t> {
  static constexpr bool kE4m3 = kType == Type::kFp8E4m3;
  static constexpr uint8_t kLargest = kE4m3 ? 0x7E : 0x7B;
  static constexpr uint8_t kLeastNan = kE4m3 ? 0x7F : 0x7D;
  static constexpr uint8_t kOverflow = kLargest;

  static TRUESUM_INLINE void Unpack(uint32_t word, float* floats) {
#if __CUDA_ARCH__ >= 890
    TRUESUM_UNROLL
    for (int i = 0; i < 4; i += 2) {
      const auto pair = static_cast<uint16_t>(word >> 8 * i);
      uint32_t halves = __byte_perm(pair, 0, 0x1404);  // An E5M2 is the upper half of an fp16.
      if (kE4m3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
      FormatOf<Type::kFp16>::Unpack(halves, floats + i);
    }
#else
    UnpackByHand<Fp8Format>(word, floats);
#endif
  }

  static TRUESUM_INLINE void Pack(const float* floats, uint32_t* word) {
#if __CUDA_ARCH__ >= 890
    uint16_t pairs[2];
    TRUESUM_UNROLL
    for (int i = 0; i < 2; ++i) {
      asm("cvt.rn.satfinite.e%3m%4x2.f32 %0, %1, %2;"
          : "=h"(pairs[i])
          : "f"(floats[2 * i + 1]), "f"(floats[2 * i]), "n"(kE4m3 ? 4 : 5), "n"(kE4m3 ? 3 : 2));
    }
    *word = pairs[0] | uint32_t{pairs[1]} << 16;
#else
    *word = PackByHand<Fp8Format>(floats);
#endif
  }
};

template <>
struct FormatOf<Type::kFp8E4m3> : Fp8Format<Type::kFp8E4m3> {};
template <>
struct FormatOf<Type::kFp8E5m2> : Fp8Format<Type::kFp8E5m2> {};

// Returns work(format), for the type's format.
template <int kFirst = 0, class Work>
TRUESUM_INLINE auto WithFormat(Type type, Work work) {
  constexpr auto kType = static_cast<Type>(kFirst);
  if constexpr (kFirst + 1 < kTypeCount) {
    if (type != kType) return WithFormat<kFirst + 1>(type, work);
  }
  return work(FormatOf<kType>());
}

// These call their argument with a format: one that is known when compiling, or that of a type.
template <class Format>
struct OneFormat {
  template <class Work>
  TRUESUM_INLINE auto operator()(Work work) const {
    return work(Format());
  }
};
struct AnyFormat {
  template <class Work>
  TRUESUM_INLINE auto operator()(Work work) const {
    return WithFormat(type, work);
  }
  Type type;
};

// Returns element i of a vector as a float.
template <class Format>
TRUESUM_INLINE float FloatAt(const Vector& v, int i) {
  float floats[Format::kPerWord];
  Format::Unpack(v.words[i / Format::kPerWord], floats);
  return floats[i % Format::kPerWord];
}

template <class Format>
TRUESUM_INLINE float ToFloat(typename Format::Element bits) {
  return FloatAt<Format>(Repeat(bits), 0);
}

template <class Format>
TRUESUM_INLINE typename Format::Element FromFloat(float value) {
  const float floats[Format::kPerWord] = {value};
  uint32_t word = 0;
  Format::Pack(floats, &word);
  return static_cast<typename Format::Element>(word);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_FORMATS_H_
