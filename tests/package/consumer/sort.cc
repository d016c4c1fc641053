// Sorts 1, NaN and -1 with the archive's operators, and checks that with its ordering header.

#include <truesum/ordering.h>
#include <truesum_ops.h>

int main() {
  const uint16_t keys[] = {0x3F80, 0xFFFF, 0xBF80};
  uint16_t sorted[3] = {};
  if (truesum_sort(TRUESUM_BF16, keys, 1, 3, 0, sorted, nullptr, nullptr) != TRUESUM_SUCCESS)
    return 1;
  const truesum::Ordering<truesum::Half::kBf16>::Less less;
  return less(sorted[0], sorted[1]) && less(sorted[1], sorted[2]) ? 0 : 1;
}
