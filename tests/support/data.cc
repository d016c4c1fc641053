#include "tests/support/data.h"

#include <cmath>
#include <vector>

namespace truesum::test {
namespace {

constexpr uint16_t kSign = 0x8000;
constexpr uint64_t kSharedStream = 1 << 20;  // Above every rank.

uint16_t Compose(uint64_t sign, uint64_t exponent, uint64_t fraction) {
  return (sign & 1) << 15 | exponent << 7 | (fraction & 0x7F);
}

// A table is many times faster than a logarithm an element, and finer than bf16.
float Normal(uint64_t random) {
  static const std::vector<float> kSamples = [] {
    const auto uniform = [](uint64_t bits) {
      return static_cast<double>((bits >> 11) + 1) / 0x1p53;
    };
    std::vector<float> samples(1 << 14);
    for (size_t i = 0; i < samples.size(); i += 2) {
      const double radius = std::sqrt(-2 * std::log(uniform(Hash(0, 0, i))));
      samples[i] = static_cast<float>(radius * std::cos(2 * M_PI * uniform(Hash(0, 1, i))));
      samples[i + 1] = -samples[i];
    }
    return samples;
  }();
  return kSamples[random & 0x3FFF];
}

// What one element of one rank is made from.
struct Draw {
  Draw(const Data& data, int rank, size_t index)
      : own(Hash(data.seed, rank, index)),
        shared(Hash(data.seed, kSharedStream, index)),
        role(static_cast<int>((rank + static_cast<uint32_t>(shared >> 40)) % data.ranks)) {}

  uint64_t own;
  uint64_t shared;  // The same on every rank.
  int role;         // The ranks take the roles 0 to ranks - 1, in an order that moves by index.
};

uint16_t Cancellation(const Draw& draw) {
  const uint64_t pair = Hash(draw.shared, draw.role / 2, 0);
  const uint16_t bits = Compose(pair, 1 + (pair >> 8) % 253, pair >> 1);
  if (draw.role % 2 == 0) return bits;
  return (bits ^ kSign) + (draw.own % 4 == 0 ? 1 : 0);
}

uint16_t Tie(const Draw& draw) {
  const uint64_t exponent = 100 + (draw.shared >> 8 & 0x7F);
  if (draw.role == 0) return Compose(draw.shared, exponent, draw.shared >> 1);
  if (draw.role == 1) return Compose(draw.own, exponent - 8, 0);
  if (draw.role > 2 || (draw.own & 6) == 0) return Compose(draw.own, 0, 0);
  return Compose(draw.own, exponent - 16 - (draw.own >> 8) % 80, draw.own >> 32);
}

uint16_t Special(const Draw& draw) {
  static constexpr uint16_t kValues[] = {0x8000, 0x0000, 0x7F7F, 0xFF7F, 0x7B00, 0xFB00,
                                         0x0001, 0x8001, 0x3F80, 0x7F80, 0xFF80, 0x7FFF,
                                         0xFFFF, 0x7FC0, 0x7F81, 0xFFFE};
  // Most elements draw on a prefix only, or NaN would be nearly every sum.
  return kValues[draw.own % (1 + draw.shared % 16)];
}

uint16_t Gradient(int rank, uint64_t random) {
  if ((random >> 32 & 0xFF) < 77) return 0;
  const float tail = Normal(random >> 16);
  const float scale = 1e-4F * static_cast<float>(1 << rank * 3 % 8);
  return ToBf16(Normal(random) * (0.1F + tail * tail * tail * tail) * scale);
}

uint16_t SlowPath(const Draw& draw, int ranks) {
  constexpr uint16_t kHuge = (127 + 100) << 7;
  if (draw.role == 0) return kHuge;
  if (draw.role == ranks - 1) return kHuge | kSign;
  return ToBf16(Normal(draw.own));
}

uint16_t BuriedSubnormal(const Draw& draw, int ranks) {
  constexpr uint16_t kLargest = 0x7F7F;
  const int pairs = ranks >= 5 ? 2 : 1;
  if (draw.role < pairs) return kLargest;
  if (draw.role >= ranks - pairs) return kLargest | kSign;
  return draw.own & (kSign | 0x1FF >> (draw.shared & 7));
}

}  // namespace

const char* Name(Pattern pattern) {
  static constexpr std::array<const char*, kPatterns.size()> kNames = {
      "normal",    "random_bits", "cancellation",      "ties",          "subnormals", "specials",
      "gradients", "slow_path",   "buried_subnormals", "small_integers"};
  return kNames[static_cast<int>(pattern)];
}

uint64_t Hash(uint64_t seed, uint64_t stream, uint64_t index) {
  uint64_t bits =
      (seed + 1) * 0xD1342543DE82EF95 + stream * 0xA0761D6478BD642F + index * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

uint16_t Data::At(int rank, size_t index) const {
  const uint64_t random = Hash(seed, rank, index);
  switch (pattern) {
    case Pattern::kNormal:
      return ToBf16(Normal(random));
    case Pattern::kRandomBits:
      return random;
    case Pattern::kCancellation:
      return Cancellation({*this, rank, index});
    case Pattern::kTies:
      return Tie({*this, rank, index});
    case Pattern::kSubnormals:
      return random & (kSign | 0x1FF >> (random >> 16 & 7));
    case Pattern::kSpecials:
      return Special({*this, rank, index});
    case Pattern::kGradients:
      return Gradient(rank, random);
    case Pattern::kSlowPath:
      return SlowPath({*this, rank, index}, ranks);
    case Pattern::kBuriedSubnormals:
      return BuriedSubnormal({*this, rank, index}, ranks);
    case Pattern::kSmallIntegers:
      return ToBf16(static_cast<float>(random % 31) - 15);
  }
  return kNanBits;
}

Elements Data::Input(int rank, size_t count, size_t first) const {
  Elements input(count);
  for (size_t i = 0; i < count; ++i) input[i] = At(rank, first + i);
  return input;
}

Elements Data::Expected(Reduction reduction, size_t count, size_t first) const {
  Elements expected(count);
  Elements addends(ranks);
  for (size_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < ranks; ++rank) addends[rank] = At(rank, first + i);
    expected[i] = Exact(addends.data(), ranks, reduction);
  }
  return expected;
}

}  // namespace truesum::test
