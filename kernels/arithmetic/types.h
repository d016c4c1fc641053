// The floating-point types that truesum sums, as code outside the kernels sees them.

#ifndef TRUESUM_KERNELS_ARITHMETIC_TYPES_H_
#define TRUESUM_KERNELS_ARITHMETIC_TYPES_H_

#include <cstdint>

namespace truesum {

// A type's value is its position in kTypes. formats.h has the kernels' view of each.
enum class Type : uint8_t { kBf16, kFp16, kFp32, kFp8E4m3, kFp8E5m2 };

struct TypeInfo {
  const char* name;
  int element_bytes;
  int exponent_bits;
  // Four bytes of -0, the identity of addition. (+0 would make a sum of negative zeros positive.)
  uint32_t identity_word;
  bool has_atomics;  // The types that have them share a staging buffer, and so must share an
                     // identity.
};

inline constexpr TypeInfo kTypes[] = {{"bf16", 2, 8, 0x80008000, true},
                                      {"fp16", 2, 5, 0x80008000, true},
                                      {"fp32", 4, 8, 0x80000000, false},
                                      {"fp8_e4m3", 1, 4, 0x80808080, false},
                                      {"fp8_e5m2", 1, 5, 0x80808080, false}};
constexpr int kTypeCount = sizeof kTypes / sizeof(TypeInfo);

constexpr const TypeInfo& InfoOf(Type type) { return kTypes[static_cast<int>(type)]; }
constexpr const char* Name(Type type) { return InfoOf(type).name; }

// Means of 16-bit types are exact because a rounding boundary times the divisor fits an fp32
// significand. That leaves 12 bits for the number of addends.
constexpr int kMaxAddends = 4096;

// A sum is divided by 1, or by the number of addends for a mean.
struct Divisor {
  uint16_t value;
  bool power_of_two;
  float reciprocal;
};
constexpr Divisor MakeDivisor(int value) {
  return {static_cast<uint16_t>(value), (value & (value - 1)) == 0,
          1.0F / static_cast<float>(value)};
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_TYPES_H_
