// The pipeline, for large messages. Tiles stream through a staging buffer that is small enough to
// stay in cache. In step j, a block's workers run three stages:
//
//   gather tile j - 4  copies the other slices' sums from their owners' buffers, if this rank
//                      receives them;
//   reduce tile j - 2  sums this rank's own slice, into its output and for the peers to gather;
//   push   tile j      puts this rank's addends in each owner's buffer.
//
// Meanwhile its last warp exchanges the flags for step j - 1, which hides the microseconds that a
// system-wide fence takes. So step j knows that every rank has finished step j - 2.
//
// Tiles take turns among four sets of slots, also from one call to the next. A set is written in
// step j, read in step j + 2, and known to be free in step j + 4. The next call's first two tiles,
// which wait for nothing, thus avoid the two sets that a peer may still be reading.
//
// With S bytes of input on n ranks, a rank sends S(n-1)/n, and reads as much if it gathers. In
// host memory it also reads its own buffer across the bus, and writes its sums there once for all.
// Where a rank has several addends, it sends that much of each, and a slot holds a tile of each.

#ifndef TRUESUM_KERNELS_ALGORITHMS_PIPELINE_H_
#define TRUESUM_KERNELS_ALGORITHMS_PIPELINE_H_

#include "kernels/protocol/tile.h"

namespace truesum {

// Mixing the stages of a step needs registers for the addends of two.
template <class J>
constexpr bool kCanMixStages = kLockstepThreads > 1 && J::kWidth* J::kEach <= 8 && !J::kGeneric;

template <class J, bool kMixesStages>
class Pipeline {
 public:
  static TRUESUM_INLINE void Run(const J& job) { Pipeline(job).RunSteps(); }

 private:
  static constexpr int kWidth = J::kWidth;
  static constexpr int kEach = J::kEach;
  static constexpr int kRows = J::kBatchRows;
  // Each stage is named by the number of steps that it lags behind.
  static constexpr int kPush = 0, kReduce = 2, kGather = 4;
  // Slot d of a set holds the addends from distance d, and slot 0 the owner's sums. Two ranks write
  // the sums over the addends instead, which halves the trips of a cache line. With an atomic
  // push all peers add into one other slot, which the owner sets back to -0 as it reads.
  static constexpr int kSumsSlot = kWidth == 2 ? 1 : 0;
  static constexpr int kAtomicSlot = 1 - kSumsSlot;

  TRUESUM_INLINE explicit Pipeline(const J& job)
      : job_(job),
        block_(Block::Mine()),
        workers_(block_.Workers()),
        tiles_(TilesOf(job, block_)),
        counter_(&ControlAt(job, 0)->counters.steps[block_.index]),
        state_(BeginCall(job)),
        start_(LoadRelaxed(counter_)),
        reducer_(job, block_) {}

  TRUESUM_INLINE void RunSteps() {
    if (IsWorker()) {  // The first addends can be on their way while the counters load.
      const auto prefetch = [](auto batch) {
        batch.ForEachPeer(
            [&](int row, int d) { Prefetch(InputAt(batch.job, d, batch.At(row, d)).address); });
      };
      Tile tile = WholePartOf(job_, workers_, 0);
      const uint32_t soon = 2 * kRows * workers_.threads;
      if (tile.vectors > soon) tile.vectors = soon;
      ForEachWholeBatch<Alignment::kAligned>(job_, workers_, tile, prefetch);
    }
    PeerSync sync(job_, block_, state_, job_.Inbox());
    sync.PostSignature();
    if (sync.Sync()) {
      reducer_.Post(sync);
      Work(0);
      sync.CompareSignatures();
      reducer_.Await(sync);
    }
    const int32_t lag = job_.gathers ? kGather : kReduce;
    const int32_t last = tiles_ - 1 + lag;
    int32_t j = 1;
    for (; sync.Sync(); ++j) {
      // With only one tile, step 1 is idle and so has nothing to signal.
      const bool signals = j != last && (tiles_ > 1 || j != 2);
      if (signals) sync.RaiseFlags(StepOf(j));
      if (j == last) LetNextKernelStart(job_.releases_next_kernel);
      Work(j);
      if (j == last) break;
      if (signals) sync.AwaitFlags(StepOf(j));
    }
    // The next call starts past every flag of this one, and as many sets on as this one had tiles.
    const bool finished = sync.Finish(counter_, StepOf(tiles_) + kStagingSets);
    if (!reducer_.Finish(finished))
      PoisonSlices(job_, block_, j > lag ? j - lag : 0, job_.gathers ? job_.Ranks() : 1);
  }

  TRUESUM_INLINE bool IsWorker() const { return workers_.thread < workers_.threads; }
  TRUESUM_INLINE uint32_t StepOf(int32_t j) const { return start_ + static_cast<uint32_t>(j); }

  // Whether this rank has work for the stage in step j.
  TRUESUM_INLINE bool Runs(int stage, int32_t j) const {
    if (j < stage || j - stage >= tiles_) return false;
    if (stage == kGather) return job_.gathers && job_.receives;
    return stage == kReduce ? job_.idle_distance != 0 : kWidth > 2 || job_.idle_distance != 1;
  }

  // All stages of one alignment are compiled together, so that the instructions in use lie
  // together.
  TRUESUM_INLINE void Work(int32_t j) const {
    if (!IsWorker()) return;
    WithAlignment(job_, [&](auto alignment) {
      constexpr Alignment kAlignment = decltype(alignment)::value;
      if constexpr (kMixesStages) {
        MixStages<kAlignment>(j);
      } else {
        ForEachStage(j, [&](int stage, auto work) {
          const Tile tile = WholePartOf(job_, workers_, j - stage);
          ForEachWholeBatch<kAlignment>(job_, workers_, tile, work,
                                        WorkInSpans(stage, tile, j - stage));
        });
      }
    });
    const bool whole =
        job_.FullBatches() || WholePartOf(job_, workers_, j).vectors == job_.tile_vectors;
    if (__builtin_expect(whole, 1)) return;
    ForEachStage(
        j, [&](int stage, auto work) { ForEachRaggedBatch(job_, workers_, j - stage, work); });
  }

  // Calls on_stage(stage, work) for each stage that runs in step j. The oldest tile comes first,
  // since the less time data spends in the buffer, the less leaves cache.
  template <class OnStage>
  TRUESUM_INLINE void ForEachStage(int32_t j, OnStage on_stage) const {
    if (Runs(kGather, j)) on_stage(kGather, [&](auto batch) { Gather(batch, j - kGather); });
    if (Runs(kReduce, j)) {
      on_stage(kReduce, [&](auto batch) {
        if constexpr (J::kTakesAnyAddends) {
          ReduceFromMemory(batch, j - kReduce);
        } else {
          Reduce(batch, j - kReduce, [] {});
        }
      });
    }
    if (Runs(kPush, j)) on_stage(kPush, [&](auto batch) { Push(batch, j); });
  }

  // A warp takes a batch of each stage in turn, so that some warps add while others move data.
  template <Alignment kAlignment>
  TRUESUM_INLINE void MixStages(int32_t j) const {
    const auto tile_of = [&](int stage) {
      return Runs(stage, j) ? WholePartOf(job_, workers_, j - stage) : Tile{};
    };
    const Tile gathered = tile_of(kGather);
    const Tile reduced = tile_of(kReduce);
    const Tile pushed = tile_of(kPush);
    const uint32_t lane = workers_.thread % kLockstepThreads;
    TRUESUM_NO_UNROLL
    for (uint32_t base = (workers_.thread - lane) * kRows; base < job_.tile_vectors;
         base += kRows * workers_.threads) {
      const auto has = [&](const Tile& tile) {
        return base + kRows * kLockstepThreads <= tile.vectors;
      };
      const auto batch_of = [&](const Tile& tile) {
        return Batch<J, kAlignment>{job_, tile, base + lane};
      };
      const auto push = [&] {
        if (has(pushed)) Push(batch_of(pushed), j);
      };
      if (has(gathered)) Gather(batch_of(gathered), j - kGather);
      has(reduced) ? Reduce(batch_of(reduced), j - kReduce, push) : push();
    }
  }

  // Returns a row's address in a slot of the buffer at `distance`, in the set of the n-th tile.
  template <class Batch>
  TRUESUM_INLINE Vector* Slot(const Batch& batch, int row, int distance, int32_t n, int slot,
                              int addend = 0) const {
    const uint32_t set = block_.index * kStagingSets + StepOf(n) % kStagingSets;
    const uint32_t first =
        (set * job_.Ranks() + slot) * job_.slot_vectors + addend * job_.tile_vectors + batch.offset;
    return job_.staging[distance] + first + row * kLockstepThreads;
  }

  TRUESUM_INLINE bool Clears() const { return job_.push != PushMode::kStore; }
  TRUESUM_INLINE bool IsAtomic() const {
    return kEach == 1 && !J::kTakesAnyAddends && Clears() && job_.push != PushMode::kStoreAndClear;
  }

  template <class Batch>
  TRUESUM_INLINE void Push(const Batch& batch, int32_t n) const {
    job_.ForEachAddendGroup([&](int first) {
      Vector addends[kRows][kWidth * kEach];
      batch.template LoadInputs<1, kWidth - 1>(addends, reducer_.Identity(), first);
      if (!IsAtomic()) {
        return ForEachPeersAddend(batch, [&](int row, int d, int k) {
          if (kWidth > 2 && d == job_.idle_distance) return;
          job_.Put(Slot(batch, row, d, n, Opposite(job_, d), first + k),
                   addends[row][d * kEach + k]);
        });
      }
      batch.ForEachPeer([&](int row, int d) {
        if (d != job_.idle_distance)
          reducer_.AddTo(Slot(batch, row, d, n, kAtomicSlot), addends[row][d]);
      });
    });
  }

  // Calls work(row, distance, k) for each row, each peer, and each addend of a group.
  template <class Batch, class Work>
  static TRUESUM_INLINE void ForEachPeersAddend(const Batch& batch, Work work) {
    TRUESUM_UNROLL
    for (int k = 0; k < kEach; ++k) batch.ForEachPeer([&](int row, int d) { work(row, d, k); });
  }

  // Calls meanwhile() when the addends are on their way.
  template <class Batch, class Meanwhile>
  TRUESUM_INLINE void Reduce(const Batch& batch, int32_t n, Meanwhile meanwhile) const {
    const bool atomic = IsAtomic();
    Vector addends[kRows][kWidth * kEach];
    TRUESUM_UNROLL
    for (int row = 0; row < kRows; ++row) Fill(addends[row], reducer_.Identity().words[0]);
    ForEachPeersAddend(batch, [&](int row, int d, int k) {
      if (d > 1 && atomic) return;
      addends[row][d * kEach + k] =
          job_.Take(Slot(batch, row, 0, n, d == 1 && atomic ? kAtomicSlot : d, k));
    });
    batch.template LoadInputs<0, 1>(addends, reducer_.Identity());
    meanwhile();
    TRUESUM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (!batch.Has(row)) break;
      Publish(batch, row, n, reducer_.Reduce(addends[row], atomic ? 2 : job_.Ranks()));
    }
    if (job_.InHostMemory() || !job_.discards) return;
    if (Batch::kWhole && !Clears() && !(kSumsSlot == 1 && job_.gathers)) {
      ForEachPeersAddend(batch,
                         [&](int row, int d, int k) { Discard(Slot(batch, row, 0, n, d, k)); });
    }
  }

  template <class Batch>
  TRUESUM_INLINE void ReduceFromMemory(const Batch& batch, int32_t n) const {
    TRUESUM_NO_UNROLL
    for (int row = 0; row < kRows && batch.Has(row); ++row) {
      Publish(batch, row, n,
              reducer_.ReduceSeveral(InputAt(job_, 0, batch.At(row, 0)), Slot(batch, row, 0, n, 0),
                                     job_.tile_vectors));
    }
  }

  // Puts a row's sum where the peers gather it, and into the output.
  template <class Batch>
  TRUESUM_INLINE void Publish(const Batch& batch, int row, int32_t n, const Vector& sum) const {
    if (Clears()) {
      job_.ForEachAddend([&](int k) {
        job_.Put(Slot(batch, row, 0, n, kAtomicSlot, k), Repeat(kEmptyAtomicSlot));
      });
    }
    if (job_.sums_travel) job_.Put(Slot(batch, row, 0, n, kSumsSlot), sum);
    if (job_.receives) batch.Write(row, 0, sum);
  }

  template <class Batch>
  TRUESUM_INLINE void Gather(const Batch& batch, int32_t n) const {
    Vector sums[kRows][kWidth] = {};
    batch.ForEachPeer(
        [&](int row, int d) { sums[row][d] = job_.Take(Slot(batch, row, d, n, kSumsSlot)); });
    batch.ForEachPeer([&](int row, int d) { batch.Write(row, d, sums[row][d]); });
  }

  // The host runs a stage of two ranks as one loop, if the reducer can. Returns how many of the
  // tile's vectors that has done.
  TRUESUM_INLINE uint32_t WorkInSpans(int stage, const Tile& tile, int32_t n) const {
    const uint32_t vectors = Clears() ? 0 : reducer_.SpanVectors(tile.vectors);
    if (vectors == 0) return 0;
    const Batch<J, Alignment::kAligned> span = {job_, tile, 0};
    const int distance = stage == kReduce ? 0 : 1;
    Vector* slot = Slot(span, 0, distance, n, 1);
    const char* input = InputAt(job_, distance, span.At(0, distance)).address;
    char* output = OutputAt(job_, distance, span.At(0, distance)).address;
    if (stage == kPush) memcpy(slot, input, vectors * sizeof(Vector));
    if (stage == kReduce) reducer_.ReduceSpans(input, slot, vectors, job_.gathers, output);
    if (stage == kGather) memcpy(output, slot, vectors * sizeof(Vector));
    return vectors;
  }

  const J& job_;
  const Block block_;
  const Block workers_;
  const int32_t tiles_;
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t start_;  // The block had counted this many steps before the call.
  Reducer<J> reducer_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_PIPELINE_H_
