// The order of bf16 and fp16 values as unsigned 16-bit keys, for CUDA kernels and for the host.
//
//   using Order = truesum::Ordering<truesum::Half::kBf16>;
//   uint16_t key = Order::ToKey(bits);  // For cub::BlockRadixSort, a histogram or a comparison.
//   bits = Order::FromKey(key);
//
// The order is PyTorch's: -0 equals +0, and every NaN lies above +inf and equals every other NaN.
// Equal values have one key, so FromKey gives +0 for both zeros and 0x7FFF for all NaNs. Where
// their bits matter, sort the bits as values beside the keys. No value has the key 0 or 0xFFFF, so
// those can pad a tile in either direction.

#ifndef TRUESUM_KERNELS_TRUESUM_ORDERING_H_
#define TRUESUM_KERNELS_TRUESUM_ORDERING_H_

#include <cstdint>

#include "truesum/atomic_add.h"

#ifdef __CUDACC__
#define TRUESUM_ORDERING_INLINE __host__ __device__ __forceinline__
#else
#define TRUESUM_ORDERING_INLINE inline
#endif

namespace truesum {

// The two types differ only in where infinity lies, so one kernel can serve both.
namespace ordering_internal {

// Zero's key is the sign bit.
template <uint32_t kZeroKey = 0x8000>
TRUESUM_ORDERING_INLINE constexpr uint32_t ToKey(uint32_t bits, uint32_t infinity) {
  const uint32_t magnitude = bits & (kZeroKey - 1);
  if (magnitude > infinity) return kZeroKey + infinity + 1;
  return bits == magnitude ? kZeroKey + magnitude : kZeroKey - magnitude;
}

TRUESUM_ORDERING_INLINE constexpr uint32_t FromKey(uint32_t key, uint32_t infinity) {
  constexpr uint32_t kZeroKey = 0x8000;
  if (key > kZeroKey + infinity) return 0x7FFF;
  return key >= kZeroKey ? key - kZeroKey : 2 * kZeroKey - key;
}

}  // namespace ordering_internal

template <Half kHalf>
struct Ordering {
  static constexpr uint16_t kInfinity = kHalf == Half::kBf16 ? 0x7F80 : 0x7C00;

  static TRUESUM_ORDERING_INLINE constexpr uint16_t ToKey(uint16_t bits) {
    return static_cast<uint16_t>(ordering_internal::ToKey(bits, kInfinity));
  }

  static TRUESUM_ORDERING_INLINE constexpr uint16_t FromKey(uint16_t key) {
    return static_cast<uint16_t>(ordering_internal::FromKey(key, kInfinity));
  }

  // A strict weak order of bits, for cub::BlockMergeSort or std::stable_sort.
  struct Less {
    TRUESUM_ORDERING_INLINE constexpr bool operator()(uint16_t a, uint16_t b) const {
      return ToKey(a) < ToKey(b);
    }
  };
};

#ifdef __CUDACC__

TRUESUM_ORDERING_INLINE uint16_t ToKey(__nv_bfloat16 value) {
  return Ordering<Half::kBf16>::ToKey(atomic_internal::BitCast<uint16_t>(value));
}

TRUESUM_ORDERING_INLINE uint16_t ToKey(__half value) {
  return Ordering<Half::kFp16>::ToKey(atomic_internal::BitCast<uint16_t>(value));
}

template <class Value>
TRUESUM_ORDERING_INLINE Value FromKey(uint16_t key) = delete;

template <>
TRUESUM_ORDERING_INLINE __nv_bfloat16 FromKey(uint16_t key) {
  return __nv_bfloat16_raw{Ordering<Half::kBf16>::FromKey(key)};
}

template <>
TRUESUM_ORDERING_INLINE __half FromKey(uint16_t key) {
  return __half_raw{Ordering<Half::kFp16>::FromKey(key)};
}

#endif

}  // namespace truesum

#undef TRUESUM_ORDERING_INLINE

#endif  // TRUESUM_KERNELS_TRUESUM_ORDERING_H_
