// The linear layer with Hopper's wgmma and copy engine.
//
// A block computes tile after tile. One thread loads their operands, and up to three warpgroups
// multiply them. The weight is wgmma's first operand, which always has 64 rows, so that a tile can
// have as few as 8 rows of x. A tile of fewer columns leaves the surplus to be computed from
// whatever follows in shared memory, and ignores it. Narrow outputs thus spread over the whole GPU,
// although a segment is never split. Blocks wait only for those of their own cluster.

#ifndef TRUESUM_KERNELS_LINEAR_HOPPER_PRODUCT_CUH_
#define TRUESUM_KERNELS_LINEAR_HOPPER_PRODUCT_CUH_

#include <utility>

#include "kernels/linear/hopper_store.cuh"
#include "kernels/linear/segment_sum.cuh"

// These follow atoms.cuh.
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>

namespace truesum::ops::linear {

namespace gmma = cute::SM90::GMMA;

template <int kRows>
struct GroupAtoms;
#define TRUESUM_ATOMS(rows)                                                               \
  template <>                                                                             \
  struct GroupAtoms<rows> {                                                               \
    using Bf16 = gmma::MMA_64x##rows##x16_F32BF16BF16_SS<gmma::Major::K, gmma::Major::K>; \
    using Fp16 = gmma::MMA_64x##rows##x16_F32F16F16_SS<gmma::Major::K, gmma::Major::K>;   \
  }
TRUESUM_ATOMS(8);
TRUESUM_ATOMS(16);
TRUESUM_ATOMS(32);
TRUESUM_ATOMS(48);
TRUESUM_ATOMS(64);
TRUESUM_ATOMS(80);
TRUESUM_ATOMS(96);
TRUESUM_ATOMS(112);
TRUESUM_ATOMS(128);
TRUESUM_ATOMS(144);
TRUESUM_ATOMS(160);
TRUESUM_ATOMS(176);
TRUESUM_ATOMS(192);
TRUESUM_ATOMS(224);
TRUESUM_ATOMS(256);
#undef TRUESUM_ATOMS

template <class Format, int kRows, size_t... kEach>
TRUESUM_INLINE void GroupStep(uint64_t weight, uint64_t x, bool first, float* products,
                              std::index_sequence<kEach...>) {
  using Atoms = GroupAtoms<kRows>;
  using Atom = std::conditional_t<kIsBf16<Format>, typename Atoms::Bf16, typename Atoms::Fp16>;
  Atom::fma(weight, x, products[kEach]..., first ? gmma::ScaleOut::Zero : gmma::ScaleOut::One);
}

// Describes swizzled rows of one chunk to wgmma. Addresses count in vectors. The swizzle follows
// the address, so a chunk of x may start at any row of its stage.
TRUESUM_INLINE uint64_t Describe(uint32_t address) {
  cute::GmmaDescriptor rows;
  rows.bitfield.leading_byte_offset_ = 1;
  rows.bitfield.stride_byte_offset_ = kSwizzleBytes / kVectorBytes;
  rows.bitfield.layout_type_ = static_cast<uint8_t>(gmma::LayoutType::B128);
  rows.reg32_[0] += address;
  return rows;
}

// A block of a cluster sees its shared memory at an offset, which wgmma does not take.
TRUESUM_INLINE uint32_t VectorAddress(const char* shared) {
  return cute::cast_smem_ptr_to_uint(shared) % (256 << 10) / kVectorBytes;
}

template <class Format, int kRows, int kCount>
TRUESUM_INLINE void MultiplySegment(const HopperArguments& arguments, int group, Pipeline& pipeline,
                                    float (&products)[kCount]) {
  constexpr int kChunkVectors = kChunkBytes / kVectorBytes;
  constexpr int kSteps = kChunkElements / kStepElements;
  const HopperPlan& plan = arguments.plan;
  const int chunks = ChunksInSegment(arguments.job);
  int previous = -1;
  int chunk = 0;
  TRUESUM_UNROLL
  for (float& product : products) cute::warpgroup_fence_operand(product);
  TRUESUM_NO_UNROLL
  do {
    uint32_t weight = VectorAddress(pipeline.weight()) + group * kGroupColumns * kChunkVectors;
    uint32_t x = VectorAddress(pipeline.x());
    const int end = min(chunk + plan.chunks, chunks);
    pipeline.AwaitFull();
    TRUESUM_NO_UNROLL
    do {
      cute::warpgroup_arrive();
      TRUESUM_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        GroupStep<Format, kRows>(Describe(weight + 2 * step), Describe(x + 2 * step),
                                 step == 0 && chunk == 0, products,
                                 std::make_index_sequence<kCount>());
      }
      cute::warpgroup_commit_batch();
      weight += plan.columns * kChunkVectors;
      x += plan.x_rows * kChunkVectors;
    } while (++chunk < end);
    // The stage before is free once only this one's steps are pending.
    cute::warpgroup_wait<1>();
    if (previous >= 0) pipeline.Release(previous);
    previous = pipeline.stage();
    pipeline.Advance();
  } while (chunk < chunks);
  cute::warpgroup_wait<0>();
  TRUESUM_UNROLL
  for (float& product : products) cute::warpgroup_fence_operand(product);
  pipeline.Release(previous);
}

template <class Format, bool kSums, int kRows>
TRUESUM_INLINE void Consume(const HopperArguments& arguments, int group, Pipeline pipeline) {
  constexpr int kCount = Accumulators(kRows);
  TileStore<Format, kRows> store(arguments, group, pipeline.tail());
  Schedule schedule(arguments);
  PrefetchWeight(arguments, schedule.corner(), pipeline, kRows <= 64);
  AwaitEarlierKernels();
  if (PieceBuffers(kRows) != 0 && threadIdx.x == 0 && arguments.has_y_map)
    cute::prefetch_tma_descriptor(&arguments.y);
  float products[kCount] = {};
  for (; !schedule.done(); schedule.Advance()) {
    store.MoveTo(schedule.corner());
    if constexpr (kSums) {
      SegmentSum<Format, kCount> sum;
      TRUESUM_NO_UNROLL
      for (int segment = 0; segment < arguments.job.segments; ++segment) {
        MultiplySegment<Format, kRows>(arguments, group, pipeline, products);
        sum.Add(products);
      }
      store.Store(
          sum.Finish(arguments.job, [&](int lane, int i) { return store.Locate(lane, i); }));
      // The compiler cannot tell that the next step ignores these. This frees their registers.
      TRUESUM_UNROLL
      for (float& product : products) product = 0;
    } else {
      MultiplySegment<Format, kRows>(arguments, group, pipeline, products);
      store.Store(products);
    }
  }
  store.Finish();
}

template <class Format, bool kSums, int kRows>
__global__ void __launch_bounds__(HopperThreads(kRows, kSums, MostGroups(kRows, kSums)), 1)
    LinearOnHopper(const __grid_constant__ HopperArguments arguments) {
  extern __shared__ char hopper_shared[];
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&arguments.weight);
    cute::prefetch_tma_descriptor(&arguments.x);
  }
  const Pipeline pipeline(arguments.plan, hopper_shared);
  const int warp = Uniform(GroupOf(kWarpThreads));
  const int group = warp / 4;
  if (group < arguments.plan.groups()) {
    if constexpr (BorrowsRegisters(kRows, kSums)) cutlass::arch::warpgroup_reg_alloc<232>();
    Consume<Format, kSums, kRows>(arguments, group, pipeline);
  } else {
    if constexpr (BorrowsRegisters(kRows, kSums)) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (warp % 4 == 0 && cute::elect_one_sync())
      Produce(arguments, kSums ? arguments.job.segments : 1, pipeline);
  }
}

template <class Format, bool kSums, size_t kIndex = 0>
const void* KernelOfHeight(int rows) {
  if constexpr (kIndex < std::size(kHopperRows)) {
    constexpr int kRows = kHopperRows[kIndex];
    if constexpr (FitsRegisters(kRows, kSums)) {
      if (rows == kRows) return reinterpret_cast<const void*>(LinearOnHopper<Format, kSums, kRows>);
      return KernelOfHeight<Format, kSums, kIndex + 1>(rows);
    }
  }
  return static_cast<void>(rows), nullptr;
}

template <Type kType>
const void* HopperKernel(bool sums, int rows) {
  return sums ? KernelOfHeight<FormatOf<kType>, true>(rows)
              : KernelOfHeight<FormatOf<kType>, false>(rows);
}

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_HOPPER_PRODUCT_CUH_
