#include "tests/ops/layer.h"

#include <algorithm>

#include "tests/support/data.h"

namespace truesum::test {
namespace {

// A value of either sign, whose magnitude is between 2^(exponent - 3) and 2^(exponent + 1).
uint16_t Near(const FloatType& type, int exponent, uint64_t random) {
  const int steps = (exponent - 3) * (1 << type.fraction_bits);
  return (random >> 32 & type.sign()) | (type.one() + steps + random % (4U << type.fraction_bits));
}

Elements Operand(const Layer& layer, size_t rows, bool is_weight, uint64_t seed) {
  const FloatType& type = kFloatTypes[layer.type];
  const bool wide = layer.type == TRUESUM_BF16;
  const auto element = [&](size_t row, size_t segment, size_t k) -> uint32_t {
    const size_t opposite = layer.segments - 1 - segment;
    const bool mirrors =
        layer.values == Values::kCancelling && opposite < std::min<size_t>(segment, 2);
    if (mirrors) segment = opposite;
    const uint64_t run = Hash(seed, is_weight, row * layer.segments + segment);
    const uint64_t random = Hash(run, 0, k);
    switch (layer.values) {
      case Values::kOrdinary:
        return Near(type, 0, random);
      case Values::kScaled:
        return Near(type, wide ? static_cast<int>(run % 24) : static_cast<int>(run % 14) - 9,
                    random);
      case Values::kCancelling:
        if (segment >= 2) return Near(type, -7, random);
        return Near(type, (wide ? 30 : 4) >> segment, random) ^
               (mirrors && is_weight ? type.sign() : 0);
      case Values::kSpecial:
        if (Hash(run, 1, k) % (2 * layer.in_features()) != 0) return Near(type, 0, random);
        return (random & type.sign()) | (type.largest + (run % 5 < 3 ? 0 : run % 5 - 2));
      case Values::kTiny:
        if (run % 3 == 0) return (run & type.sign()) | (run % 2 == 0 ? 0 : random % 64);
        return Near(type, wide ? -60 - static_cast<int>(run % 29) : -11, random);
    }
    return 0;
  };
  Elements operand(rows * layer.in_features());
  for (size_t i = 0; i < operand.size(); ++i)
    operand[i] =
        element(i / layer.in_features(), i / layer.depth % layer.segments, i % layer.depth);
  return operand;
}

}  // namespace

Layer::Layer(truesum_type type, const LayerShape& shape, Values values, uint64_t seed)
    : LayerShape(shape), type(type), values(values) {
  x = Operand(*this, rows, false, seed);
  weight = Operand(*this, columns, true, seed);
  for (size_t i = 0; seed % 2 != 0 && i < columns; ++i)
    bias.push_back(Near(kFloatTypes[type], -4, Hash(seed, 2, i)));
}

Layer Layer::Rows(size_t first, size_t count) const {
  Layer part = *this;
  part.rows = count;
  part.x = ColumnsOf(x, x.size(), first * in_features(), count * in_features());
  return part;
}

Layer Layer::Columns(size_t first, size_t count) const {
  Layer part = *this;
  part.columns = count;
  part.weight = ColumnsOf(weight, weight.size(), first * in_features(), count * in_features());
  part.bias = ColumnsOf(bias, columns, first, count);
  return part;
}

Layer Layer::Segments(size_t first, size_t count) const {
  Layer part = *this;
  part.segments = count;
  part.x = ColumnsOf(x, in_features(), first * depth, count * depth);
  part.weight = ColumnsOf(weight, in_features(), first * depth, count * depth);
  return part;
}

Elements Layer::Sum(const Elements& products) const {
  Elements sums(rows * columns);
  for (size_t i = 0; i < sums.size(); ++i) {
    const Elements addends = ColumnsOf(products, sums.size(), i, 1);
    sums[i] = RationalSum(kFloatTypes[type], Values32(addends.begin(), addends.end()));
    if (!bias.empty()) sums[i] = RationalSum(kFloatTypes[type], {sums[i], bias[i % columns]});
  }
  return sums;
}

std::ostream& operator<<(std::ostream& out, const Layer& layer) {
  return out << kFloatTypes[layer.type].name << ", " << layer.rows << " x " << layer.columns << ", "
             << layer.segments << " segments of " << layer.depth << ", values of kind "
             << static_cast<int>(layer.values) << (layer.bias.empty() ? "" : ", with a bias");
}

Elements ColumnsOf(const Elements& matrix, size_t columns, size_t first, size_t count) {
  Elements part;
  for (const uint16_t* row = matrix.data(); row != matrix.data() + matrix.size(); row += columns)
    part.insert(part.end(), row + first, row + first + count);
  return part;
}

}  // namespace truesum::test
