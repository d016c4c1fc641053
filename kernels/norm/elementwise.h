// Arithmetic on the elements of vectors of a 16-bit format, each rounded once to that format.

#ifndef TRUESUM_KERNELS_NORM_ELEMENTWISE_H_
#define TRUESUM_KERNELS_NORM_ELEMENTWISE_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/rounding.h"

namespace truesum {

// Returns operation(a, b) for each element, computed in fp32 and then rounded to the format.
template <class Format, class Operation>
TRUESUM_INLINE Vector InFloats(const Vector& a, const Vector& b, Operation operation) {
  const auto at = [&](int n) { return operation(FloatAt<Format>(a, n), FloatAt<Format>(b, n)); };
  Vector result;
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float pair[] = {at(2 * i), at(2 * i + 1)};
    Format::Pack(pair, &result.words[i]);
  }
  return result;
}

// fp32 is more than twice as precise as the format, so going through it changes no sum or product.
// From sm_90 on, both formats have instructions of their own for these.
// NOLINTBEGIN(bugprone-branch-clone): it does not see that the instructions differ.
#if __CUDA_ARCH__ >= 900
#define TRUESUM_ELEMENTWISE(Name, instruction, Nearest)                                 \
  template <class Format>                                                               \
  TRUESUM_INLINE Vector Name(Vector a, const Vector& b) {                               \
    TRUESUM_UNROLL                                                                      \
    for (int i = 0; i < 4; ++i) {                                                       \
      if constexpr (std::is_same_v<Format, FormatOf<Type::kBf16>>) {                    \
        asm(instruction ".rn.bf16x2 %0, %0, %1;" : "+r"(a.words[i]) : "r"(b.words[i])); \
      } else {                                                                          \
        asm(instruction ".rn.f16x2 %0, %0, %1;" : "+r"(a.words[i]) : "r"(b.words[i]));  \
      }                                                                                 \
    }                                                                                   \
    return a;                                                                           \
  }
#else
#define TRUESUM_ELEMENTWISE(Name, instruction, Nearest)                            \
  template <class Format>                                                          \
  TRUESUM_INLINE Vector Name(const Vector& a, const Vector& b) {                   \
    return InFloats<Format>(a, b, [](float x, float y) { return Nearest(x, y); }); \
  }
#endif
TRUESUM_ELEMENTWISE(AddElements, "add", AddNearest)
TRUESUM_ELEMENTWISE(MultiplyElements, "mul", MultiplyNearest)
#undef TRUESUM_ELEMENTWISE
// NOLINTEND(bugprone-branch-clone)

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NORM_ELEMENTWISE_H_
