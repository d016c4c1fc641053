#include "tests/support/oracle.h"

#include <cstring>

#include "tests/support/rational.h"

namespace truesum::test {

float FromBf16(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value = 0;
  std::memcpy(&value, &wide, sizeof(value));
  return value;
}

uint16_t ToBf16(float value) {
  uint32_t wide = 0;
  std::memcpy(&wide, &value, sizeof(wide));
  if ((wide & 0x7FFFFFFF) > 0x7F800000) return kNanBits;
  return (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
}

uint16_t Exact(const uint16_t* addends, int count, Reduction reduction) {
  return RationalSum(kFloatTypes[0], Values32(addends, addends + count), {},
                     reduction == Reduction::kAvg ? count : 1);
}

uint16_t RoundedAtEveryHop(const uint16_t* addends, int count, Reduction reduction) {
  const float factor =
      reduction == Reduction::kAvg ? FromBf16(ToBf16(1.0F / static_cast<float>(count))) : 1.0F;
  uint16_t sum = 0x8000;  // -0 changes no addend.
  for (int i = 0; i < count; ++i) {
    const uint16_t pair[] = {sum, ToBf16(FromBf16(addends[i]) * factor)};
    sum = Exact(pair, 2, Reduction::kSum);
  }
  return sum;
}

Elements Exact(const std::vector<Elements>& inputs, Reduction reduction) {
  Elements results(inputs.front().size());
  Elements addends(inputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t rank = 0; rank < inputs.size(); ++rank) addends[rank] = inputs[rank][i];
    results[i] = Exact(addends.data(), static_cast<int>(addends.size()), reduction);
  }
  return results;
}

}  // namespace truesum::test
