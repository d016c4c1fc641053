// The reference for every type, for means and for scaled sums. MPFR holds the real result and
// rounds it, so no arithmetic here could share a fault with the product's.

#ifndef TRUESUM_TESTS_SUPPORT_RATIONAL_H_
#define TRUESUM_TESTS_SUPPORT_RATIONAL_H_

#include <cstdint>
#include <vector>

namespace truesum::test {

// Values of any type, as their bits.
using Values32 = std::vector<uint32_t>;

struct FloatType {
  const char* name;
  int bytes;
  int fraction_bits;
  uint32_t largest;  // The bits of the largest finite value.
  bool has_infinity;
  bool saturates;

  uint32_t sign() const { return 1U << (8 * bytes - 1); }
  uint32_t nan() const { return sign() - 1; }
  uint32_t one() const { return (sign() / 2 - 1) >> fraction_bits << fraction_bits; }
  double ValueOf(uint32_t bits) const;
  uint32_t Nearest(double finite) const;
};

// They are in the order of truesum_type.
inline constexpr FloatType kFloatTypes[] = {{"bf16", 2, 7, 0x7F7F, true, false},
                                            {"fp16", 2, 10, 0x7BFF, true, false},
                                            {"fp32", 4, 23, 0x7F7FFFFF, true, false},
                                            {"fp8_e4m3", 1, 3, 0x7E, false, true},
                                            {"fp8_e5m2", 1, 2, 0x7B, true, true}};
inline constexpr int kFloatTypeCount = 5;

// The sum of addends[i] * scalars[i] over `divisor`, by the rules of docs/promise.md. Without
// scalars, each is 1.
uint32_t RationalSum(const FloatType& type, const Values32& addends, const Values32& scalars = {},
                     int divisor = 1);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_RATIONAL_H_
