// The reference that bf16 results are compared with. It shares no code with the product, and does
// not depend on the floating-point environment.

#ifndef TRUESUM_TESTS_SUPPORT_ORACLE_H_
#define TRUESUM_TESTS_SUPPORT_ORACLE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace truesum::test {

// bf16 values, as their bits.
using Elements = std::vector<uint16_t>;

// The values are those of truesum_op.
enum class Reduction { kSum = 0, kAvg = 1 };

inline constexpr uint16_t kNanBits = 0x7FFF;

// Exact.
float FromBf16(uint16_t bits);

// To nearest, ties to even; every NaN becomes kNanBits.
uint16_t ToBf16(float value);

inline bool IsNan(uint16_t bits) { return (bits & 0x7FFF) > 0x7F80; }

// The real sum or mean of 1 to 65,536 addends, rounded once, to nearest, ties to even. A NaN, or
// infinities of both signs, gives kNanBits. An exact zero is +0 unless every addend is -0.
uint16_t Exact(const uint16_t* addends, int count, Reduction reduction);

// What a ring gives: addends are added in order, with a rounding after each addition. For a mean,
// each is first multiplied by 1/count, itself rounded to bf16.
uint16_t RoundedAtEveryHop(const uint16_t* addends, int count, Reduction reduction);

// Exact, element by element, over inputs[rank][index].
Elements Exact(const std::vector<Elements>& inputs, Reduction reduction);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_ORACLE_H_
