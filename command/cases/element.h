// What the host and the GPU both do to one element.

#ifndef TRUESUM_COMMAND_CASES_ELEMENT_H_
#define TRUESUM_COMMAND_CASES_ELEMENT_H_

#include <cstdint>
#include <cstring>

#include "command/cases/case.h"

#ifdef __CUDACC__
#define TRUESUM_BENCH_ANYWHERE __host__ __device__
#else
#define TRUESUM_BENCH_ANYWHERE
#endif

namespace truesum::bench {

TRUESUM_BENCH_ANYWHERE inline float AsFloat(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

TRUESUM_BENCH_ANYWHERE inline uint32_t AsBits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

// The nearest bf16, ties to even, in the high 16 bits. Not for a NaN with a payload in the low 16.
TRUESUM_BENCH_ANYWHERE inline uint32_t RoundHighHalf(float value) {
  return AsBits(value) + 0x7FFF + ((AsBits(value) >> 16) & 1);
}

TRUESUM_BENCH_ANYWHERE inline float Widen(uint16_t bf16) {
  return AsFloat(static_cast<uint32_t>(bf16) << 16);
}

TRUESUM_BENCH_ANYWHERE inline uint16_t Narrow(float value) {
  return static_cast<uint16_t>(RoundHighHalf(value) >> 16);
}

// The exponent must be that of a normal double.
TRUESUM_BENCH_ANYWHERE inline double PowerOfTwo(int exponent) {
  const auto bits = static_cast<uint64_t>(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

// The layout of a type. Elements of any type are held in the low bits of a uint32_t.
struct Encoding {
  int bytes;
  int fraction_bits;
  uint32_t largest;  // The bits of the largest finite value.
  bool saturates;

  static Encoding Of(Type type) {
    constexpr Encoding kAll[] = {{2, 7, 0x7F7F, false},
                                 {2, 10, 0x7BFF, false},
                                 {4, 23, 0x7F7FFFFF, false},
                                 {1, 3, 0x7E, true},
                                 {1, 2, 0x7B, true}};
    return kAll[static_cast<int>(type)];
  }

  TRUESUM_BENCH_ANYWHERE uint32_t sign() const { return 1U << (8 * bytes - 1); }
  TRUESUM_BENCH_ANYWHERE int bias() const {
    return static_cast<int>((sign() / 2 - 1) >> fraction_bits);
  }

  // Past the largest value, this goes on as if the exponent had no end.
  TRUESUM_BENCH_ANYWHERE double Value(uint32_t bits) const {
    const uint32_t magnitude = bits & (sign() - 1);
    const auto field = static_cast<int>(magnitude >> fraction_bits);
    const int scale = field == 0 ? 0 : field - 1;
    const uint32_t significand = magnitude - (static_cast<uint32_t>(scale) << fraction_bits);
    const double size = significand * PowerOfTwo(scale + 1 - bias() - fraction_bits);
    return bits == magnitude ? size : -size;
  }

  TRUESUM_BENCH_ANYWHERE uint32_t Load(const void* elements, size_t index) const {
    if (bytes == 1) return static_cast<const uint8_t*>(elements)[index];
    return bytes == 2 ? static_cast<const uint16_t*>(elements)[index]
                      : static_cast<const uint32_t*>(elements)[index];
  }

  TRUESUM_BENCH_ANYWHERE void Store(void* elements, size_t index, uint32_t bits) const {
    if (bytes == 1) static_cast<uint8_t*>(elements)[index] = static_cast<uint8_t>(bits);
    if (bytes == 2) static_cast<uint16_t*>(elements)[index] = static_cast<uint16_t>(bits);
    if (bytes == 4) static_cast<uint32_t*>(elements)[index] = bits;
  }
};

TRUESUM_BENCH_ANYWHERE inline void Tally(const Encoding& encoding, uint32_t got, uint32_t expected,
                                         double exact, Errors& errors) {
  const bool finite = (got & (encoding.sign() - 1)) <= encoding.largest;
  const double error = finite ? encoding.Value(got) - exact : AsFloat(0x7F800000);
  errors.elements += 1;
  errors.misrounded += got != expected ? 1 : 0;
  errors.squared_error += error * error;
  errors.squared_exact += exact * exact;
}

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_CASES_ELEMENT_H_
