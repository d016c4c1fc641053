#include "tests/support/typed_data.h"

#include <algorithm>

#include "tests/support/data.h"

namespace truesum::test {
namespace {

constexpr uint64_t kSharedStream = 1 << 20;  // Above every rank.

uint32_t Signed(const FloatType& type, uint64_t random, uint64_t magnitude) {
  return static_cast<uint32_t>(magnitude) | (random >> 63 != 0 ? type.sign() : 0);
}

uint32_t Finite(const FloatType& type, uint64_t random) {
  return Signed(type, random, random % (uint64_t{type.largest} + 1));
}

// From a quarter up to four.
uint32_t Ordinary(const FloatType& type, uint64_t random) {
  return Signed(type, random,
                type.one() - (2 << type.fraction_bits) + random % (4 << type.fraction_bits));
}

uint32_t Special(const FloatType& type, uint64_t own, uint64_t shared) {
  const uint32_t sign = type.sign();
  const uint32_t values[] = {sign,
                             0,
                             1,
                             sign | 1,
                             type.largest,
                             sign | type.largest,
                             type.one(),
                             type.largest + 1,
                             sign | (type.largest + 1),
                             sign | type.nan()};
  // Most elements draw on a prefix only, or NaN would be nearly every sum.
  return values[own % (1 + shared % std::size(values))];
}

// A value, half of its last place, and perhaps a far smaller addend that breaks the tie.
uint32_t Tied(const FloatType& type, int role, uint64_t own, uint64_t shared) {
  const uint32_t value = Finite(type, shared);
  const int half_place =
      static_cast<int>((value & ~type.sign()) >> type.fraction_bits) - type.fraction_bits - 1;
  if (role == 0) return value;
  if (role == 1) return Signed(type, own, std::max(half_place, 0) << type.fraction_bits);
  const uint64_t below = uint64_t{1} * std::max(half_place - 2, 1) << type.fraction_bits;
  return Signed(type, own, role == 2 && own % 3 != 0 ? (own >> 8) % below : 0);
}

}  // namespace

uint32_t TypedData::At(int rank, size_t index) const {
  const uint64_t own = Hash(seed, rank, index);
  if (small_integers) return type.Nearest(static_cast<double>(own % 15) - 7);
  const uint64_t shared = Hash(seed, kSharedStream, index);
  const auto role = static_cast<int>((rank + (shared >> 40)) % ranks);
  switch (Hash(seed, kSharedStream + 1, index) % 7) {
    case 0:
      return Ordinary(type, own);
    case 1:
      return own & (type.sign() | type.nan());
    case 2:
      return Finite(type, Hash(shared, role / 2, 0)) ^
             (role % 2 == 0 ? 0 : type.sign() | (own % 4 == 0 ? 1 : 0));
    case 3:
      return Tied(type, role, own, shared);
    case 4:  // Their mean lies on a tie or next to one.
      return Finite(type, shared) ^ (own & 3);
    case 5:
      return Signed(type, own, own % (4 << type.fraction_bits) >> shared % type.fraction_bits);
    default:
      return Special(type, own, shared);
  }
}

Values32 TypedData::Scalars() const {
  Values32 scalars;
  const uint64_t shared = Hash(seed, kSharedStream + 2, 0);
  for (int rank = 0; rank < ranks && op == kScaledSum; ++rank) {
    const uint64_t own = Hash(seed, kSharedStream + 3, rank / addends_per_rank);
    // Products with any finite scalar overflow or underflow fp32, and with a shared one still
    // cancel.
    const uint32_t kinds[] = {type.Nearest(1.0 / ranks),  Ordinary(type, own),
                              Finite(type, shared),       Finite(type, own),
                              Special(type, own, shared), type.one()};
    scalars.push_back(small_integers ? type.Nearest(rank / addends_per_rank % 3 + 1)
                                     : kinds[seed % std::size(kinds)]);
  }
  return scalars;
}

Values32 TypedData::Expected(size_t count) const {
  const Values32 scalars = Scalars();
  Values32 expected(count);
  Values32 addends(ranks);
  for (size_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < ranks; ++rank) addends[rank] = At(rank, i);
    expected[i] = RationalSum(type, addends, scalars, divisor());
  }
  return expected;
}

}  // namespace truesum::test
