// How the threads of a warp, and the warps of a block or a cluster, combine floats. The host's one
// thread does the work of all, in the same order.

#ifndef TRUESUM_KERNELS_MACHINE_WARPS_H_
#define TRUESUM_KERNELS_MACHINE_WARPS_H_

#include "kernels/machine/machine.h"

namespace truesum {

#ifdef __CUDACC__

// Calls work(lane) for each of a warp's 32 lanes, of which a GPU's thread is one.
template <class Work>
TRUESUM_INLINE void ForEachLane(Work work) {
  work(static_cast<int>(threadIdx.x % kWarpThreads));
}

// Returns the sum of value_of(lane), where lanes 16 apart are added first, then those 8 apart, and
// so on. A whole warp calls it.
template <class ValueOf>
TRUESUM_INLINE float SumOverLanes(ValueOf value_of) {
  float sum = value_of(static_cast<int>(threadIdx.x % kWarpThreads));
  TRUESUM_UNROLL
  for (int apart = kWarpThreads / 2; apart > 0; apart /= 2)
    sum = __fadd_rn(sum, __shfl_xor_sync(kWholeWarp, sum, apart));
  return sum;
}

// Floats that each warp posts for all the warps of its block, or of its cluster of several blocks.
// There each block has a copy, and a barrier in its shared memory counts the bytes that have come.
// A barrier of the cluster would instead wait for the block's stores to its peers.
//
// A kernel has one of these, and all its threads take each step once, but for Post.
template <int kMost>
class SharedFloats {
 public:
  // A cluster's warps post `count` floats in all.
  TRUESUM_INLINE SharedFloats(int cluster_blocks, [[maybe_unused]] int count)
      : blocks_(cluster_blocks) {
#if __CUDA_ARCH__ >= 900
    if (blocks_ == 1) return;
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1;"
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
          "fence.mbarrier_init.release.cluster;" ::"r"(AddressOf(&Shared().barrier)),
          "r"(count * int{sizeof(float)})
          : "memory");
    }
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
  }

  // After this, every block of the cluster is running and has its barrier.
  TRUESUM_INLINE void AwaitCluster() const {
#if __CUDA_ARCH__ >= 900
    if (blocks_ > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
  }

  // A whole warp calls it, with one value.
  TRUESUM_INLINE void Post(int index, float value) const {
    if (blocks_ == 1) Shared().floats[index] = value;
#if __CUDA_ARCH__ >= 900
    const auto lane = static_cast<int>(threadIdx.x % kWarpThreads);
    if (blocks_ > 1 && lane < blocks_) {
      asm volatile(
          "{ .reg .b32 to, barrier;"
          "mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %3, [barrier]; }" ::"r"(
              AddressOf(Shared().floats + index)),
          "r"(AddressOf(&Shared().barrier)), "r"(lane), "r"(__float_as_uint(value))
          : "memory");
    }
#endif
  }

  // Pairs with every Post. So no block ends while another may still store to its memory. It
  // also orders the accesses of a warp.
  TRUESUM_INLINE void AwaitAll() const {
    blocks_ == 1 ? void(Block::Sync(true)) : __syncwarp();
#if __CUDA_ARCH__ >= 900
    if (blocks_ == 1) return;
    asm volatile(
        "{ .reg .pred done;"
        "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;"
        "@!done bra again; }" ::"r"(AddressOf(&Shared().barrier))
        : "memory");
#endif
  }

  TRUESUM_INLINE float operator[](int index) const { return Shared().floats[index]; }

 private:
  struct Memory {
    uint64_t barrier;
    float floats[kMost];
  };

  static TRUESUM_INLINE Memory& Shared() {
    __shared__ Memory memory;  // NOLINT(bugprone-dynamic-static-initializers)
    return memory;
  }
  static TRUESUM_INLINE uint32_t AddressOf(const void* shared) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  }

  const int blocks_;
};

#else

template <class Work>
void ForEachLane(Work work) {
  for (int lane = 0; lane < kWarpThreads; ++lane) work(lane);
}

template <class ValueOf>
float SumOverLanes(ValueOf value_of) {
  float sums[kWarpThreads];
  ForEachLane([&](int lane) { sums[lane] = value_of(lane); });
  for (int apart = kWarpThreads / 2; apart > 0; apart /= 2) {
    for (int lane = 0; lane < apart; ++lane) sums[lane] += sums[lane + apart];
  }
  return sums[0];
}

template <int kMost>
class SharedFloats {
 public:
  SharedFloats(int /*cluster_blocks*/, int /*count*/) {}

  void AwaitCluster() const {}
  void Post(int index, float value) const { floats_[index] = value; }
  void AwaitAll() const {}
  float operator[](int index) const { return floats_[index]; }

 private:
  mutable float floats_[kMost];
};

#endif

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_WARPS_H_
