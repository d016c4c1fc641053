// The ring of stages in shared memory through which Hopper's operands flow, and its producer.
//
// A stage is full when its own block's producer has announced it, and all its bytes have come. It
// is empty when every consumer warp of the cluster has read it, since any block may fill it next.

#ifndef TRUESUM_KERNELS_LINEAR_HOPPER_PIPELINE_CUH_
#define TRUESUM_KERNELS_LINEAR_HOPPER_PIPELINE_CUH_

#include "kernels/linear/atoms.cuh"
#include "kernels/linear/kernels.h"
#include "kernels/machine/machine.h"

// atoms.cuh must come first.
#include <cutlass/arch/barrier.h>

#include <cute/arch/copy_sm90.hpp>

namespace truesum::ops::linear {

// Returns a value that a warp's lanes agree on. The compiler then knows that they do, and keeps the
// value instead of computing it again in each round of a loop.
TRUESUM_INLINE int Uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }

// One thread's view of the ring. It points at the stage that the thread uses next. The barriers
// come first in shared memory, and the stages follow.
class Pipeline {
 public:
  // All threads of the cluster construct theirs together.
  TRUESUM_INLINE Pipeline(const HopperPlan& plan, char* shared)
      : stages_(plan.stages),
        stage_bytes_(Uniform(plan.stage_bytes())),
        loaded_bytes_(Uniform(plan.loaded_bytes())),
        weight_bytes_(Uniform(plan.weight_bytes())),
        blocks_(Uniform(plan.cluster_blocks())),
        base_(Uniform(
            static_cast<int>(RoundUp(cute::cast_smem_ptr_to_uint(shared), kSwizzleBytes)))) {
    // One thread in straight code needs one fence. Several would take turns, with a fence each.
    if (Uniform(GroupOf(kWarpThreads)) == 1 && cute::elect_one_sync()) {
      TRUESUM_UNROLL
      for (int stage = 0; stage < kMostStages; ++stage) {
        Barrier::init(Full(stage), 1);
        Barrier::init(Empty(stage), plan.groups() * kGroupThreads / kWarpThreads * blocks_);
      }
      Barrier::init(Started(), 1);
      cutlass::arch::fence_barrier_init();
    }
    __syncthreads();
    if (blocks_ > 1) {
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }
  }

  TRUESUM_INLINE int stage() const { return stage_; }
  TRUESUM_INLINE char* weight() const { return At(kSwizzleBytes + stage_ * stage_bytes_); }
  TRUESUM_INLINE char* x() const { return weight() + weight_bytes_; }
  TRUESUM_INLINE char* tail() const { return At(kSwizzleBytes + stages_ * stage_bytes_); }

  TRUESUM_INLINE void Advance() {
    if (++stage_ != stages_) return;
    stage_ = 0;
    phase_ ^= 1;
  }

  // The producer says when the kernel in front has ended.
  TRUESUM_INLINE void AnnounceStart() const { Barrier::arrive(Started()); }
  TRUESUM_INLINE bool HasStarted() const { return Barrier::test_wait(Started(), 0, 1); }

  // The producer's side. Announce returns the barrier that the stage's copies report to.
  TRUESUM_INLINE void AwaitEmpty() const { Barrier::wait(Empty(stage_), phase_ ^ 1); }
  TRUESUM_INLINE uint64_t* Announce() const {
    Barrier::arrive_and_expect_tx(Full(stage_), loaded_bytes_);
    return Full(stage_);
  }

  // The side of a consumer warp.
  TRUESUM_INLINE void AwaitFull() const { Barrier::wait(Full(stage_), phase_); }
  TRUESUM_INLINE void Release(int stage) const {
    Barrier::arrive(Empty(stage), Lane(), Lane() < blocks_);
  }

 private:
  using Barrier = cutlass::arch::ClusterTransactionBarrier;

  TRUESUM_INLINE char* At(int offset) const {
    return static_cast<char*>(__cvta_shared_to_generic(base_ + offset));
  }
  TRUESUM_INLINE uint64_t* Full(int stage) const {
    return reinterpret_cast<uint64_t*>(At(stage * int{sizeof(uint64_t)}));
  }
  TRUESUM_INLINE uint64_t* Empty(int stage) const { return Full(kMostStages + stage); }
  TRUESUM_INLINE uint64_t* Started() const { return Full(2 * kMostStages); }

  const int stages_;
  const int stage_bytes_;
  const int loaded_bytes_;
  const int weight_bytes_;
  const int blocks_;
  const uint32_t base_;
  int stage_ = 0;
  uint32_t phase_ = 0;
};

// A Corner in the 32 bits that the copy engine takes.
struct Tile {
  int segment;
  int row;
  int column;
};

// The tiles of this block. The copy engine is slow to fill rows with zeros, so a tile that would
// cross the edge of y moves back, and computes some of its neighbour's outputs a second time.
class Schedule {
 public:
  TRUESUM_INLINE explicit Schedule(const HopperArguments& arguments)
      : arguments_(arguments), tile_(cute::cluster_id_in_grid().x) {}

  TRUESUM_INLINE bool done() const { return tile_ >= arguments_.tiles.count(); }
  TRUESUM_INLINE void Advance() { tile_ += arguments_.plan.clusters; }
  TRUESUM_INLINE Tile corner() const {
    const HopperPlan& plan = arguments_.plan;
    const Corner first = arguments_.tiles[tile_];
    const auto placed = [&](int64_t start, int size, int64_t edge, Shared beside) {
      if (plan.shared == beside && cute::block_rank_in_cluster() == 1) start += size;
      return max(min(static_cast<int>(start), static_cast<int>(edge) - size), 0);
    };
    return {first.segment, placed(first.row, plan.rows, arguments_.job.rows, Shared::kWeight),
            placed(first.column, plan.columns, arguments_.job.columns, Shared::kX)};
  }

 private:
  const HopperArguments& arguments_;
  uint32_t tile_;
};

TRUESUM_INLINE int ChunksInSegment(const LinearJob& job) {
  return static_cast<int>((static_cast<uint32_t>(job.depth) + kChunkElements - 1) / kChunkElements);
}

// One thread of each block runs this. A tile takes `segments` of them.
TRUESUM_INLINE void Produce(const HopperArguments& arguments, int segments, Pipeline pipeline) {
  const HopperPlan& plan = arguments.plan;
  const int chunks = ChunksInSegment(arguments.job);
  Schedule schedule(arguments);
  Tile corner = schedule.corner();
  // The blocks of a cluster take turns to load a stage's shared operand for both.
  bool own_turn = cute::block_rank_in_cluster() == 0;
  AwaitEarlierKernels();
  pipeline.AnnounceStart();

  while (true) {
    TRUESUM_NO_UNROLL
    for (int segment = corner.segment; segment < corner.segment + segments; ++segment) {
      TRUESUM_NO_UNROLL
      for (int chunk = 0; chunk < chunks; chunk += plan.chunks, pipeline.Advance()) {
        const int element = plan.chunks == 1 ? chunk * kChunkElements : 0;
        const int run = plan.chunks == 1 ? 0 : chunk;
        pipeline.AwaitEmpty();
        uint64_t* full = pipeline.Announce();
        const auto load = [&](Shared operand, const CUtensorMap* map, int row, char* to) {
          constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
          if (plan.shared != operand) {
            cute::SM90_TMA_LOAD_4D::copy(map, full, kHint, to, element, row, run, segment);
          } else if (own_turn) {
            cute::SM90_TMA_LOAD_MULTICAST_4D::copy(map, full, 0b11, kHint, to, element, row, run,
                                                   segment);
          }
        };
        load(Shared::kWeight, &arguments.weight, corner.column, pipeline.weight());
        load(Shared::kX, &arguments.x, corner.row, pipeline.x());
        own_turn = !own_turn;
      }
    }
    schedule.Advance();
    if (schedule.done()) break;
    corner = schedule.corner();
  }

  // The block must not end while the other may still signal to its barriers.
  if (plan.shared == Shared::kNothing) return;
  TRUESUM_NO_UNROLL
  for (int i = 0; i < plan.stages; ++i, pipeline.Advance()) pipeline.AwaitEmpty();
}

// While the kernel in front runs, the consumers fetch the start of their weight into L2, at about
// the memory's pace. That kernel may be writing the weight, but L2 is coherent.
TRUESUM_INLINE void PrefetchWeight(const HopperArguments& arguments, const Tile& corner,
                                   const Pipeline& pipeline, bool at_least_once) {
  constexpr int kChunksAtOnce = 4;
  constexpr int kPauseNanoseconds = 500;
  const LinearJob& job = arguments.job;
  const HopperPlan& plan = arguments.plan;
  if (corner.row != 0 || (!at_least_once && !Block::AllInWarp(!pipeline.HasStarted()))) return;
  const int end = min(corner.column + plan.columns, static_cast<int>(job.columns));
  TRUESUM_NO_UNROLL
  for (int chunk = PlaceAmong(kChunksAtOnce); chunk < plan.prefetched_chunks;
       chunk += kChunksAtOnce) {
    const uint16_t* first = job.weight + corner.segment * job.depth + chunk * kChunkElements;
    TRUESUM_NO_UNROLL
    for (int row = corner.column + GroupOf(kChunksAtOnce); row < end;
         row += plan.groups() * kGroupThreads / kChunksAtOnce) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(
          __cvta_generic_to_global(first + row * job.in_features())));
    }
    if (pipeline.HasStarted()) break;
    __nanosleep(kPauseNanoseconds);
    if (pipeline.HasStarted()) break;
  }
  __syncwarp();
}

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_HOPPER_PIPELINE_CUH_
