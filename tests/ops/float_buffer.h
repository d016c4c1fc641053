// Guarded arrays for the functions that also take fp32.

#ifndef TRUESUM_TESTS_OPS_FLOAT_BUFFER_H_
#define TRUESUM_TESTS_OPS_FLOAT_BUFFER_H_

#include "tests/ops/fixture.h"

namespace truesum::test {

inline constexpr truesum_type kGradientTypes[] = {TRUESUM_BF16, TRUESUM_FP16, TRUESUM_FP32};

class FloatBuffer {
 public:
  FloatBuffer(int device, truesum_type type, const Values32& values)
      : wide_(type == TRUESUM_FP32),
        halves_(device, wide_ ? Elements() : Elements(values.begin(), values.end())),
        words_(device, wide_ ? values : Values32()) {}

  void* At(size_t index) const {
    return wide_ ? static_cast<void*>(words_.data() + index) : halves_.data() + index;
  }

  Values32 Read() const {
    const Elements halves = halves_.Read();
    return wide_ ? words_.Read() : Values32(halves.begin(), halves.end());
  }

 private:
  bool wide_;
  TypedBuffer<uint16_t> halves_;
  TypedBuffer<uint32_t> words_;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_OPS_FLOAT_BUFFER_H_
