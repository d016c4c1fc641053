// The pieces that all fast sums are made of. Each adds in fp32, and knows how wrong it may be.

#ifndef TRUESUM_KERNELS_ARITHMETIC_BOUNDS_H_
#define TRUESUM_KERNELS_ARITHMETIC_BOUNDS_H_

#include "kernels/arithmetic/conversions.h"
#include "kernels/machine/rounding.h"

namespace truesum {

// One sum rounds down and the other up, so the exact sum lies between them. Rounding is monotonic,
// so where both round to one value, that is the answer.
struct Bounds {
  TRUESUM_INLINE void Add(const Bounds& other) {
    lower = AddDown(lower, other.lower);
    upper = AddUp(upper, other.upper);
  }
  TRUESUM_INLINE void Add(float value) { Add({value, value}); }

  // The product is not rounded.
  TRUESUM_INLINE void Add(float value, float scalar) {
    lower = FmaDown(value, scalar, lower);
    upper = FmaUp(value, scalar, upper);
  }

  float lower;
  float upper;
};

// A sum rounded to nearest, with bounds on what its additions have lost.
struct Compensated {
  TRUESUM_INLINE void Add(float value) {
    const float next = AddNearest(head, value);
    errors.Add(ErrorOfSum(head, value, next));
    head = next;
  }

  // A product's error is a float too, unless it underflows.
  TRUESUM_INLINE void Add(float value, float scalar) {
    const float product = MultiplyNearest(value, scalar);
    Add(product);
    Bounds error = {-product, -product};
    error.Add(value, scalar);
    errors.Add(error);
  }

  TRUESUM_INLINE void Add(const Compensated& other) {
    Add(other.head);
    errors.Add(other.errors);
  }

  float head;
  Bounds errors;
};

// An inexact sum becomes its odd neighbour. That is on the same side as the exact sum of every
// rounding boundary of a narrower format, so it can be rounded again.
TRUESUM_INLINE float AddToOdd(float a, float b) {
  const float down = AddDown(a, b);
  return (BitsOfFloat(down) & 1) != 0 ? down : AddUp(a, b);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_BOUNDS_H_
