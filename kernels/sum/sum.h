// The one description of what a kernel computes, on any route. How the addends travel is no part of
// it.

#ifndef TRUESUM_KERNELS_SUM_SUM_H_
#define TRUESUM_KERNELS_SUM_SUM_H_

#include "kernels/arithmetic/types.h"

namespace truesum {

// In a scaled sum, each rank's addends count times that rank's scalar, which has their type.
struct Scalar {
  const void* address;  // If this is not null, the scalar is read from here each time the sum runs.
  uint32_t bits;
};

// A short call reads nothing else of its Sum, so this half is kept small.
struct Operation {
  Type type = Type::kBf16;
  bool scaled = false;
  bool scalar_in_memory = false;
  uint32_t scalar_bits = 0;
  Divisor divisor = {};
};

// These are this rank's.
struct Operands {
  const char* input = nullptr;
  char* output = nullptr;  // It is null if this rank receives nothing.
  int64_t bytes = 0;       // Of the output.
  int addends = 0;         // Each element has so many, on all ranks together.
  int addends_per_rank = 1;
  int64_t stride_bytes = 0;  // This rank's addends lie so far apart in the input.
  const void* scalar_address = nullptr;
};

struct Sum : Operation, Operands {
  Sum() = default;
  constexpr Sum(const Operation& operation, const Operands& operands)
      : Operation(operation), Operands(operands) {}
  Sum(Type element_type, int addend_count, int divide_by, const void* from, void* to,
      int64_t elements, int addends_here = 1, int64_t stride = 0)
      : Operands{static_cast<const char*>(from),
                 static_cast<char*>(to),
                 elements * InfoOf(element_type).element_bytes,
                 addend_count,
                 addends_here,
                 stride} {
    type = element_type;
    divisor = MakeDivisor(divide_by);
  }

  void ScaleBy(const Scalar& scalar) {
    scaled = true;
    scalar_in_memory = scalar.address != nullptr;
    scalar_bits = scalar.bits;
    scalar_address = scalar.address;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_SUM_SUM_H_
