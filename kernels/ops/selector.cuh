// A block's selection of the least keys of a sequence, by radix.

#ifndef TRUESUM_KERNELS_OPS_SELECTOR_CUH_
#define TRUESUM_KERNELS_OPS_SELECTOR_CUH_

#include <cub/block/block_scan.cuh>

#include "kernels/ops/jobs.h"

namespace truesum::ops {

// The keys below `key`, and the first so many that equal it.
struct Cut {
  uint32_t key;
  uint32_t ties;
};

// Selects the least keys of a sequence. All of a block's threads call it. The sequence is given by
// visit(vector, work), which calls work(i, key) for each of up to 8 keys.
class Selector {
 public:
  static constexpr int kThreads = 1024;
  static constexpr uint32_t kDigits = 256;
  using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // Finds the cut that holds `wanted` keys, a byte at a time.
  template <class Element, class Visit>
  TRUESUM_INLINE Cut FindCut(uint32_t vectors, uint32_t wanted, Visit visit) {
    Cut cut = {0, wanted};
    TRUESUM_NO_UNROLL
    for (int shift = Order<Element>::kBits - 8; shift >= 0; shift -= 8) {
      const uint32_t count = CountDigits(cut, shift, [&](auto work) {
        for (uint32_t vector = threadIdx.x; vector < vectors; vector += kThreads)
          visit(vector, work);
      });
      cut = Narrow(cut, shift, count);
    }
    return cut;
  }

  // Of the keys that begin as the cut's does, this counts those whose digit at `shift` is this
  // thread's number. for_each(work) calls work(i, key) for this thread's share of the keys.
  template <class ForEach>
  TRUESUM_INLINE uint32_t CountDigits(Cut cut, int shift, ForEach for_each) {
    if (threadIdx.x < kDigits) counts_[threadIdx.x] = 0;
    __syncthreads();
    for_each([&](uint32_t, uint32_t key) {
      atomicAdd(&counts_[min((key ^ cut.key) >> shift, kDigits)], 1);
    });
    __syncthreads();
    return threadIdx.x < kDigits ? counts_[threadIdx.x] : 0;
  }

  // Gives the cut's key its next digit, from those counts.
  TRUESUM_INLINE Cut Narrow(Cut cut, int shift, uint32_t count) {
    uint32_t lower = 0;
    Scan(storage_).ExclusiveSum(count, lower);
    if (lower < cut.ties && cut.ties <= lower + count) found_ = {threadIdx.x, lower};
    __syncthreads();
    return {cut.key | found_.x << shift, cut.ties - found_.y};
  }

  // Returns the sum of the threads' numbers.
  TRUESUM_INLINE uint32_t Total(uint32_t own) {
    uint32_t total = 0;
    Scan(storage_).ExclusiveSum(own, own, total);
    __syncthreads();
    return total;
  }

  // Calls take(slot, vector, i) for the keys within the cut, with slots in the order of the
  // sequence. Returns how many there are, but takes no more than `most`. The sequence may continue
  // one that has had so many lower keys and ties.
  template <class Visit, class Take>
  TRUESUM_INLINE uint32_t Gather(uint32_t vectors, Cut cut, uint32_t most, Visit visit, Take take,
                                 uint32_t lower_met = 0, uint32_t ties_met = 0) {
    for (uint32_t first = 0; first < vectors; first += kThreads) {
      const uint32_t vector = first + threadIdx.x;
      uint32_t lower = 0;  // These have a bit for each key of the vector.
      uint32_t tied = 0;
      if (vector < vectors) {
        visit(vector, [&](uint32_t i, uint32_t key) {
          if (key < cut.key) lower |= 1U << i;
          if (key == cut.key) tied |= 1U << i;
        });
      }
      // One scan counts both: lower keys in the low half of a word, and ties in the high half.
      uint32_t before = 0;
      uint32_t total = 0;
      Scan(storage_).ExclusiveSum(__popc(lower) | __popc(tied) << 16, before, total);
      uint32_t ties_before = ties_met + (before >> 16);
      uint32_t slot = lower_met + (before & 0xFFFF) + min(ties_before, cut.ties);
      for (uint32_t rest = ties_before < cut.ties ? lower | tied : lower; rest != 0 && slot < most;
           rest &= rest - 1) {
        const int i = __ffs(static_cast<int>(rest)) - 1;
        if ((lower >> i & 1) != 0 || ties_before++ < cut.ties) take(slot++, vector, i);
      }
      lower_met += total & 0xFFFF;
      ties_met += total >> 16;
      __syncthreads();
    }
    return lower_met + min(ties_met, cut.ties);
  }

 private:
  Scan::TempStorage storage_;
  uint32_t counts_[kDigits + 1];  // The last takes all other keys, which costs less than a branch.
  uint2 found_;
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_SELECTOR_CUH_
