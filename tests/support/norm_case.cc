#include "tests/support/norm_case.h"

#include <algorithm>
#include <cmath>

#include "tests/support/data.h"
#include "tests/support/same_bits.h"

namespace truesum::test {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr size_t kLanes = 32;
constexpr size_t kVectorElements = 8;

// Rounds a finite value to nearest even, far more quickly than MPFR does.
double Rounded(const FloatType& type, double value) {
  const int least = std::ilogb(type.ValueOf(1));
  const int unit = std::max(least, value == 0 ? least : std::ilogb(value) - type.fraction_bits);
  return std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
}

float Tree(std::vector<float> lanes) {
  for (size_t apart = kLanes / 2; apart > 0; apart /= 2) {
    for (size_t i = 0; i < apart; ++i) lanes[i] += lanes[i + apart];
  }
  return lanes[0];
}

// The order is part of the promise, since a trainer and an engine may run different releases.
float SumOfSquares(const std::vector<double>& row) {
  std::vector<float> chunks(kLanes);
  for (size_t chunk = 0; chunk * kLanes * kVectorElements < row.size(); ++chunk) {
    std::vector<float> vectors(kLanes);
    const size_t first = chunk * kLanes * kVectorElements;
    for (size_t i = first; i < std::min(row.size(), first + kLanes * kVectorElements); ++i) {
      float& sum = vectors[(i - first) / kVectorElements];
      sum = std::fma(static_cast<float>(row[i]), static_cast<float>(row[i]), sum);
    }
    chunks[chunk % kLanes] += Tree(vectors);
  }
  return Tree(chunks);
}

testing::AssertionResult SameValues(const FloatType& type, const char* name, size_t row,
                                    const uint16_t* got, const std::vector<double>& right) {
  for (size_t i = 0; i < right.size(); ++i) {
    const double value = type.ValueOf(got[i]);
    if (value != right[i] || std::signbit(value) != std::signbit(right[i])) {
      return testing::AssertionFailure()
             << name << "[" << row << "][" << i << "] is " << value << ", not " << right[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace

uint16_t Activation(const FloatType& type, uint64_t seed, size_t index) {
  const uint64_t bits = Hash(seed, 0, index);
  const uint32_t magnitude = type.one() - (4U << type.fraction_bits) +
                             static_cast<uint32_t>(bits % (6U << type.fraction_bits));
  return static_cast<uint16_t>(magnitude | (bits >> 63 != 0 ? type.sign() : 0));
}

NormCase::NormCase(const NormSpec& spec, const NewBuffer& new_buffer)
    : spec_(spec),
      weight_(new_buffer(spec.columns, spec.offset)),
      residual_(new_buffer(spec.count(), spec.offset * 2)),
      new_residual_(new_buffer(spec.count(), spec.offset * 3)),
      output_(new_buffer(spec.count(), spec.offset * 5)) {
  weight_.Write(Seeded(spec.columns, 1));
  residual_.Write(Seeded(spec.count(), 2));
}

Elements NormCase::Seeded(size_t count, uint64_t stream) const {
  Elements values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = Activation(kFloatTypes[spec_.type], Hash(spec_.seed, stream, 0), i);
  return values;
}

truesum_norm NormCase::norm() const {
  uint16_t* kept = (spec_.residual == Residual::kInPlace ? residual_ : new_residual_).data();
  return {sizeof(truesum_norm),
          spec_.columns,
          weight_.data(),
          spec_.residual == Residual::kNone ? nullptr : residual_.data(),
          spec_.residual == Residual::kUnkept ? nullptr : kept,
          kEpsilon};
}

testing::AssertionResult NormCase::Right(const Elements& sum, const Elements& got) const {
  const FloatType& type = kFloatTypes[spec_.type];
  const Elements weight = Seeded(spec_.columns, 1);
  const Elements residual = Seeded(spec_.count(), 2);
  const bool in_place = spec_.residual == Residual::kInPlace;
  const Elements kept = (in_place ? residual_ : new_residual_).Read();
  for (size_t row = 0, first = 0; row < spec_.rows; ++row, first += spec_.columns) {
    std::vector<double> h(spec_.columns);
    for (size_t i = 0; i < h.size(); ++i) {
      h[i] = type.ValueOf(sum[first + i]);
      if (spec_.residual != Residual::kNone)
        h[i] = Rounded(type, h[i] + type.ValueOf(residual[first + i]));
    }
    const float mean = std::fma(SumOfSquares(h), 1 / static_cast<float>(spec_.columns), kEpsilon);
    const auto factor = static_cast<float>(1 / std::sqrt(static_cast<long double>(mean)));
    std::vector<double> y(h.size());
    for (size_t i = 0; i < y.size(); ++i)
      y[i] =
          Rounded(type, Rounded(type, static_cast<float>(h[i]) * factor) * type.ValueOf(weight[i]));

    testing::AssertionResult same = SameValues(type, "output", row, &got[first], y);
    if (same && spec_.residual != Residual::kUnkept)
      same = SameValues(type, "new_residual", row, &kept[first], h);
    if (!same) return same << ", in " << spec_.rows << " rows of " << h.size() << " " << type.name;
  }
  for (const GuardedBuffer* buffer : {&weight_, &residual_, &new_residual_, &output_}) {
    if (!buffer->GuardsIntact()) return testing::AssertionFailure() << "a stray write";
  }
  return in_place ? testing::AssertionSuccess() : SameBits(residual_.Read(), residual);
}

testing::AssertionResult NormCase::AllNan() const {
  const Elements nans(spec_.count(), kNanBits);
  const testing::AssertionResult same = SameBits(output_.Read(), nans);
  return same ? SameBits((spec_.residual == Residual::kInPlace ? residual_ : new_residual_).Read(),
                         nans)
              : same;
}

}  // namespace truesum::test
