#include "tests/support/rational.h"

#include <mpfr.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace truesum::test {
namespace {

// Products of fp32 values span 554 bits, so their sum is exact. Its quotient by an int is then
// either exact, or too precise to land on a tie.
constexpr mpfr_prec_t kSumBits = 640;

int Bias(const FloatType& type) { return static_cast<int>(type.one() >> type.fraction_bits); }

double PowerOfTwo(int exponent) {
  const uint64_t bits = static_cast<uint64_t>(exponent + 1023) << 52;
  double power = 0;
  std::memcpy(&power, &bits, sizeof power);
  return power;
}

// Overwrites `value`.
uint32_t Round(const FloatType& type, mpfr_ptr value) {
  if (mpfr_nan_p(value)) return type.nan();
  const uint32_t sign = mpfr_signbit(value) ? type.sign() : 0;
  const uint64_t overflow = type.largest + (type.saturates ? 0 : 1);
  if (mpfr_zero_p(value)) return sign;
  if (mpfr_inf_p(value)) return sign | overflow;
  // Scales the last place to 1. A significand that rounds up carries into the exponent's field.
  const int64_t field = std::max<int64_t>(mpfr_get_exp(value) - 1 + Bias(type), 1);
  mpfr_mul_2si(value, value, Bias(type) + type.fraction_bits - field, MPFR_RNDN);
  const uint64_t significand = std::abs(mpfr_get_si(value, MPFR_RNDN));
  return sign | std::min(((field - 1) << type.fraction_bits) + significand, overflow);
}

}  // namespace

double FloatType::ValueOf(uint32_t bits) const {
  const uint32_t magnitude = bits & ~sign();
  const int field = std::max(static_cast<int>(magnitude >> fraction_bits), 1);
  const uint32_t significand = magnitude - ((field - 1) << fraction_bits);
  double size = significand * PowerOfTwo(field - Bias(*this) - fraction_bits);
  if (magnitude > largest) size = has_infinity && magnitude == largest + 1 ? INFINITY : NAN;
  return bits == magnitude ? size : -size;
}

uint32_t FloatType::Nearest(double finite) const {
  MPFR_DECL_INIT(value, 53);
  mpfr_set_d(value, finite, MPFR_RNDN);
  return Round(*this, value);
}

uint32_t RationalSum(const FloatType& type, const Values32& addends, const Values32& scalars,
                     int divisor) {
  MPFR_DECL_INIT(sum, kSumBits);
  mpfr_set_zero(sum, -1);  // -0 changes no addend.
  // A double holds each product exactly. For speed, it also adds them for as long as it is exact
  // and no zero arises, so that the floating-point environment does not matter.
  double partial = -0.0;
  for (size_t i = 0; i < addends.size(); ++i) {
    const double term = type.ValueOf(addends[i]) * (scalars.empty() ? 1 : type.ValueOf(scalars[i]));
    const double next = partial + term;
    const bool exact = next != 0 && next - partial == term && next - term == partial;
    if (!exact) mpfr_add_d(sum, sum, partial, MPFR_RNDN);
    partial = exact ? next : term;
  }
  mpfr_add_d(sum, sum, partial, MPFR_RNDN);
  if (divisor != 1) mpfr_div_si(sum, sum, divisor, MPFR_RNDN);
  return Round(type, sum);
}

}  // namespace truesum::test
