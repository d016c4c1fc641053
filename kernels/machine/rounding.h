// Arithmetic that rounds once, in a stated direction. The compiler may not fuse any of it.
//
// A GPU has an instruction for each operation. The host works in doubles, and needs the default
// floating-point environment.

#ifndef TRUESUM_KERNELS_MACHINE_ROUNDING_H_
#define TRUESUM_KERNELS_MACHINE_ROUNDING_H_

#include <cmath>
#include <cstring>

#include "kernels/machine/portable.h"

namespace truesum {

#ifdef __CUDACC__

TRUESUM_INLINE float AddNearest(float a, float b) { return __fadd_rn(a, b); }
TRUESUM_INLINE float SubtractNearest(float a, float b) { return __fsub_rn(a, b); }
TRUESUM_INLINE double AddNearest(double a, double b) { return __dadd_rn(a, b); }
TRUESUM_INLINE double SubtractNearest(double a, double b) { return __dsub_rn(a, b); }
TRUESUM_INLINE float MultiplyNearest(float a, float b) { return __fmul_rn(a, b); }
TRUESUM_INLINE float FmaNearest(float a, float b, float c) { return __fmaf_rn(a, b, c); }
TRUESUM_INLINE float AddDown(float a, float b) { return __fadd_rd(a, b); }
TRUESUM_INLINE float AddUp(float a, float b) { return __fadd_ru(a, b); }
TRUESUM_INLINE float FmaDown(float a, float b, float c) { return __fmaf_rd(a, b, c); }
TRUESUM_INLINE float FmaUp(float a, float b, float c) { return __fmaf_ru(a, b, c); }
TRUESUM_INLINE float ReciprocalRootNearest(float a) { return __frsqrt_rn(a); }

#else

// Returns `rounded`, or the next float in `kDirection` if the true value lies that way from it, by
// `excess`. That is NaN for operands that are not finite, whose results are exact.
template <int kDirection>
TRUESUM_INLINE float Toward(float rounded, double excess) {
  if (!(excess * kDirection > 0)) return rounded;
  uint32_t bits = 0;
  memcpy(&bits, &rounded, sizeof bits);
  // A zero has the sign of the value that it stands for, so it too can only move outwards.
  bits += std::signbit(rounded) == (kDirection < 0) ? 1 : -1;
  memcpy(&rounded, &bits, sizeof bits);
  return rounded;
}

template <int kDirection>
TRUESUM_INLINE float AddToward(double a, double b) {
  // Rounding down, a sum that cancels is -0.
  const double sum = kDirection > 0 ? a + b : -(-a - b);
  const auto rounded = static_cast<float>(sum);
  const double taken = sum - a;
  return Toward<kDirection>(rounded, (sum - rounded) + ((a - (sum - taken)) + (b - taken)));
}

// BUILD turns fusing off for the host. A double holds the product of two floats exactly.
TRUESUM_INLINE float AddNearest(float a, float b) { return a + b; }
TRUESUM_INLINE float SubtractNearest(float a, float b) { return a - b; }
TRUESUM_INLINE double AddNearest(double a, double b) { return a + b; }
TRUESUM_INLINE double SubtractNearest(double a, double b) { return a - b; }
TRUESUM_INLINE float MultiplyNearest(float a, float b) { return a * b; }
TRUESUM_INLINE float FmaNearest(float a, float b, float c) { return std::fma(a, b, c); }
TRUESUM_INLINE float AddDown(float a, float b) { return AddToward<-1>(a, b); }
TRUESUM_INLINE float AddUp(float a, float b) { return AddToward<1>(a, b); }
TRUESUM_INLINE float FmaDown(float a, float b, float c) { return AddToward<-1>(double{a} * b, c); }
TRUESUM_INLINE float FmaUp(float a, float b, float c) { return AddToward<1>(double{a} * b, c); }
// No float's reciprocal root is so near a rounding boundary that a double would cross it.
TRUESUM_INLINE float ReciprocalRootNearest(float a) {
  return static_cast<float>(1 / std::sqrt(double{a}));
}

#endif

// Knuth's two-sum: returns exactly what was lost in `sum`, the value nearest to a + b. If anything
// overflows, that is NaN.
template <class Real>
TRUESUM_INLINE Real ErrorOfSum(Real a, Real b, Real sum) {
  const Real taken = SubtractNearest(sum, a);
  return AddNearest(SubtractNearest(a, SubtractNearest(sum, taken)), SubtractNearest(b, taken));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_ROUNDING_H_
