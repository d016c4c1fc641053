// What the 32 lanes of a warp do together with integers. On a GPU, each thread is one lane, and the
// whole warp makes each of these calls. The host's one thread stands for all lanes.

#ifndef TRUESUM_KERNELS_MACHINE_LANES_H_
#define TRUESUM_KERNELS_MACHINE_LANES_H_

#include <algorithm>

#include "kernels/machine/warps.h"

namespace truesum {

template <class T>
class PerLane {
 public:
  TRUESUM_INLINE T& operator[](int lane) { return values_[kLockstepThreads > 1 ? 0 : lane]; }

 private:
  T values_[kWarpThreads / kLockstepThreads];
};

#ifdef __CUDACC__

// Declares a variable that a block's threads share.
#define TRUESUM_SHARED __shared__

TRUESUM_INLINE int ThisLane() { return static_cast<int>(threadIdx.x % kWarpThreads); }

// Orders the lanes' memory accesses.
TRUESUM_INLINE void SyncLanes() { __syncwarp(); }

// Several lanes may do this to one word of shared memory at once.
TRUESUM_INLINE void SetSharedBits(uint32_t* word, uint32_t bits) { atomicOr(word, bits); }

template <class ValueOf>
TRUESUM_INLINE int MostOverLanes(ValueOf value_of) {
  int most = value_of(ThisLane());
#if __CUDA_ARCH__ >= 800
  most = __reduce_max_sync(kWholeWarp, most);
#else
  TRUESUM_UNROLL
  for (int apart = kWarpThreads / 2; apart > 0; apart /= 2)
    most = max(most, __shfl_xor_sync(kWholeWarp, most, apart));
#endif
  return most;
}

// Gives each lane the sum of the values of the lanes before it, and returns the sum of all.
template <class ValueOf>
TRUESUM_INLINE uint32_t ScanLanes(ValueOf value_of, PerLane<uint32_t>* before) {
  const uint32_t own = value_of(ThisLane());
  uint32_t sum = own;
  TRUESUM_UNROLL
  for (int apart = 1; apart < kWarpThreads; apart *= 2) {
    const uint32_t earlier = __shfl_up_sync(kWholeWarp, sum, apart);
    if (ThisLane() >= apart) sum += earlier;
  }
  (*before)[ThisLane()] = sum - own;
  return __shfl_sync(kWholeWarp, sum, kWarpThreads - 1);
}

// Calls `work` once, and gives all lanes its result.
template <class Work>
TRUESUM_INLINE uint32_t OnceForLanes(Work work) {
  return __shfl_sync(kWholeWarp, ThisLane() == 0 ? work() : 0, 0);
}

TRUESUM_INLINE int CountOnes(uint32_t word) { return __popc(word); }

#else

#define TRUESUM_SHARED

inline void SyncLanes() {}
inline void SetSharedBits(uint32_t* word, uint32_t bits) { *word |= bits; }

template <class ValueOf>
int MostOverLanes(ValueOf value_of) {
  int most = INT32_MIN;
  ForEachLane([&](int lane) { most = std::max<int>(most, value_of(lane)); });
  return most;
}

template <class ValueOf>
uint32_t ScanLanes(ValueOf value_of, PerLane<uint32_t>* before) {
  uint32_t sum = 0;
  ForEachLane([&](int lane) { (*before)[lane] = std::exchange(sum, sum + value_of(lane)); });
  return sum;
}

template <class Work>
uint32_t OnceForLanes(Work work) {
  return work();
}

inline int CountOnes(uint32_t word) { return __builtin_popcount(word); }

#endif

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_LANES_H_
