#include "command/cases/pattern.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace truesum::bench {
namespace {

// The value nearest to a real one of about `estimate`. The estimate gives two neighbours, and
// excess_over(their midpoint), which needs only the right sign, chooses between them.
template <typename Excess>
uint32_t Nearest(const Encoding& encoding, double estimate, Excess excess_over) {
  const uint32_t sign = std::signbit(estimate) ? encoding.sign() : 0;
  if (estimate == 0) return sign;
  const int scale = std::max(std::ilogb(estimate) + encoding.bias() - 1, 0);
  const double step = PowerOfTwo(scale + 1 - encoding.bias() - encoding.fraction_bits);
  const auto steps = static_cast<uint64_t>(std::abs(estimate) / step);
  const uint64_t below = (static_cast<uint64_t>(scale) << encoding.fraction_bits) + steps;
  const uint32_t inner = sign | static_cast<uint32_t>(std::min<uint64_t>(below, encoding.largest));
  if (encoding.saturates && below >= encoding.largest) return inner;
  const double excess = excess_over((encoding.Value(inner) + encoding.Value(inner + 1)) / 2);
  const bool outward = excess == 0 ? inner % 2 == 1 : (excess > 0) == (sign == 0);
  return outward ? inner + 1 : inner;
}

uint32_t Nearest(const Encoding& encoding, double value) {
  return Nearest(encoding, value, [value](double midpoint) { return value - midpoint; });
}

// Draws what each rank contributes to one element. The ranks seed `random` alike, so each of them
// knows the inputs of all.
std::vector<uint32_t> DrawTerms(const Encoding& encoding, Data data, int ranks,
                                std::mt19937& random) {
  std::normal_distribution<float> normal;
  std::vector<uint32_t> terms(ranks);
  const uint32_t fractions = (1U << encoding.fraction_bits) - 1;
  for (int rank = 0; rank < ranks; ++rank) {
    if (data == Data::kGradient) {
      const float typical = encoding.bytes == 1 ? 0.1F : 1e-4F;  // Jobs scale their fp8 up.
      const float tail = normal(random);
      const float scale = std::ldexp(typical, rank * 3 % 8) * (0.1F + tail * tail * tail * tail);
      terms[rank] = random() % 10 < 3 ? 0 : Nearest(encoding, normal(random) * scale);
    } else if (data != Data::kCancellation) {
      terms[rank] = Nearest(encoding, normal(random));
    } else if (rank % 2 == 0) {
      const uint32_t exponent = 1 + random() % (2 * encoding.bias() - 1);
      terms[rank] = (random() & (encoding.sign() | fractions)) | exponent << encoding.fraction_bits;
    } else {
      terms[rank] = (terms[rank - 1] ^ encoding.sign()) + (random() % 4 == 0 ? 1 : 0);
    }
  }
  if (data == Data::kSlowPath) {
    const uint32_t huge = Nearest(encoding, PowerOfTwo(std::min(encoding.bias(), 100)));
    terms.back() = huge | encoding.sign();
    terms.front() = huge;
  }
  // A rank's role moves from element to element. Only a gradient's scale belongs to its rank.
  if (data != Data::kGradient) std::shuffle(terms.begin(), terms.end(), random);
  return terms;
}

// The sum of `first` and `terms`, right to the last few bits of a double, and zero only if it is
// exactly zero. The rounding error of every addition is itself a double, and is kept in `parts`.
double Sum(double first, const std::vector<double>& terms) {
  std::vector<double> parts = {first};
  for (double carried : terms) {
    for (double& part : parts) {
      const double sum = carried + part;
      const double added = sum - carried;
      part = (carried - (sum - added)) + (part - added);
      carried = sum;
    }
    parts.erase(std::remove(parts.begin(), parts.end(), 0), parts.end());
    parts.push_back(carried);
  }
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

}  // namespace

uint32_t ScalarOf(Type type) { return Nearest(Encoding::Of(type), 1.0 / 3); }

Pattern MakePattern(const Series& series, int rank, int ranks) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): all ranks draw the same.
  Pattern pattern;
  const Encoding& encoding = pattern.encoding = Encoding::Of(series.type);
  const double divisor = series.op == Op::kAvg ? ranks : 1;
  const double factor = series.op == Op::kScaled ? encoding.Value(ScalarOf(series.type)) : 1;
  std::vector<double> products(ranks);  // A double holds each of them exactly.
  for (size_t index = 0; index < kPeriod; ++index) {
    const std::vector<uint32_t> terms = DrawTerms(encoding, series.data, ranks, random);
    for (int i = 0; i < ranks; ++i) products[i] = encoding.Value(terms[i]) * factor;
    const bool negative_zeros = std::count(terms.begin(), terms.end(), encoding.sign()) == ranks;
    pattern.input.push_back(terms[rank]);
    pattern.exact.push_back(negative_zeros ? -0.0 : Sum(0, products) / divisor);
    pattern.expected.push_back(Nearest(encoding, pattern.exact.back(), [&](double midpoint) {
      return Sum(-midpoint * divisor, products);
    }));
  }
  return pattern;
}

}  // namespace truesum::bench
