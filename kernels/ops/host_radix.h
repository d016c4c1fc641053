// One pass of a radix sort on the host.

#ifndef TRUESUM_KERNELS_OPS_HOST_RADIX_H_
#define TRUESUM_KERNELS_OPS_HOST_RADIX_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>

namespace truesum::ops {

constexpr int kMostDigitBits = 11;

// Copies the items to `to`, stably sorted by `bits` bits of their keys, from bit `shift` up.
template <class Item, class KeyOf>
void SortByDigit(const Item* from, size_t count, KeyOf key_of, int shift, int bits, Item* to) {
  const uint32_t digits = 1U << bits;
  const auto digit = [&](const Item& item) { return key_of(item) >> shift & (digits - 1); };
  uint32_t next[1 << kMostDigitBits];
  std::fill_n(next, digits, 0);
  for (size_t i = 0; i < count; ++i) ++next[digit(from[i])];
  std::exclusive_scan(next, next + digits, next, 0U);
  for (size_t i = 0; i < count; ++i) to[next[digit(from[i])]++] = from[i];
}

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_HOST_RADIX_H_
