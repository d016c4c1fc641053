// The values that a kernel needs of a Sum besides its addends.

#ifndef TRUESUM_KERNELS_SUM_VALUES_H_
#define TRUESUM_KERNELS_SUM_VALUES_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/sum/sum.h"

namespace truesum {

// Returns a word of -0, which changes no sum.
TRUESUM_INLINE uint32_t IdentityWord(Type type) {
  return WithFormat(type, [](auto format) { return decltype(format)::kIdentityWord; });
}

TRUESUM_INLINE uint32_t NanWord(Type type) { return ~IdentityWord(type); }

template <class Format, class Element = typename Format::Element>
TRUESUM_INLINE float ScalarOf(const Sum& sum) {
  return ToFloat<Format>(sum.scalar_in_memory ? *static_cast<const Element*>(sum.scalar_address)
                                              : static_cast<Element>(sum.scalar_bits));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_SUM_VALUES_H_
