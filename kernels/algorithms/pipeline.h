// The pipeline, for large messages. Tiles stream through a window that is small enough to stay in
// cache. In step j, a block's workers run three stages:
//
//   gather tile j - 4  copies the other slices' sums from their owners' windows, if this rank
//                      receives them;
//   reduce tile j - 2  sums this rank's own slice, into its output and for the peers to gather;
//   push   tile j      deposits this rank's addends in each owner's window.
//
// Meanwhile its last warp exchanges the flags for step j - 1, which hides the microseconds that a
// system-wide fence takes. So step j knows that every rank has finished step j - 2.
//
// Tiles take turns among four sets of slots, also from one call to the next. A set is written in
// step j, read in step j + 2, and known to be free in step j + 4. The next call's first two tiles,
// which wait for nothing, thus avoid the two sets that a peer may still be reading.
//
// With S bytes of input on n ranks, a rank sends S(n-1)/n, and reads as much if it gathers. On
// boards it also reads its own window across the bus, and writes its sums there once for all.

#ifndef TRUESUM_KERNELS_ALGORITHMS_PIPELINE_H_
#define TRUESUM_KERNELS_ALGORITHMS_PIPELINE_H_

#include "kernels/protocol/tile.h"

namespace truesum {

template <class Format, int kWidth>
class Pipeline {
 public:
  // A call of a few tiles waits for every instruction between two exchanges of flags. So on a GPU a
  // tidy call, whose batches are all whole and aligned, has a loop of its own.
  static TRUESUM_INLINE void Run(const Job& job) {
    if constexpr (kLockstepThreads > 1) {
      if (Format::kTidy || (job.aligned && job.full_batches))
        return Pipeline(job).RunSteps</*kTidy=*/true>();
    }
    if constexpr (!Format::kTidy) Pipeline(job).RunSteps</*kTidy=*/false>();
  }

 private:
  static constexpr int kRows = BatchRows(kWidth);
  // Each stage is named by the number of steps that it lags behind.
  static constexpr int kPush = 0, kReduce = 2, kGather = 4;
  // Slot d of a set holds the addends from distance d, and slot 0 the owner's sums. Two ranks write
  // the sums over the addends instead, which halves the trips of a cache line. With an atomic
  // deposit all peers add into one other slot, which the owner sets back to -0 as it reads.
  static constexpr int kSumsSlot = kWidth == 2 ? 1 : 0;
  static constexpr int kAtomicSlot = 1 - kSumsSlot;

  TRUESUM_INLINE explicit Pipeline(const Job& job)
      : job_(job),
        block_(Block::Mine()),
        workers_(block_.Workers()),
        tiles_(TilesOf(job, block_)),
        counter_(&ControlAt(job, 0)->counters.steps[block_.index]),
        state_(BeginCall(job)),
        start_(LoadRelaxed(counter_)),
        adder_(job, block_) {}

  template <bool kTidy>
  TRUESUM_INLINE void RunSteps() {
    if (IsWorker()) {  // The first addends can be on their way while the counters load.
      const auto prefetch = [](auto batch) {
        batch.ForEachPeer([&](int row, int d) { Prefetch(batch.Input(row, d).address); });
      };
      ForEachWholeBatch<Format, kWidth, Fit::kAligned>(job_, workers_,
                                                       WholePartOf(job_, workers_, 0), prefetch);
    }
    Link link(job_, block_, state_, InboxOf<Format>(job_));
    link.PostSignature();
    if (link.Sync()) {
      adder_.Post(job_, link);
      Work<kTidy>(0);
      link.CompareSignatures();
      adder_.Await(job_, link);
    }
    const int32_t lag = job_.shape().gathers() ? kGather : kReduce;
    const int32_t last = tiles_ - 1 + lag;
    int32_t j = 1;
    for (; link.Sync(); ++j) {
      // With only one tile, step 1 is idle and so has nothing to signal.
      const bool signals = j != last && (tiles_ > 1 || j != 2);
      if (signals) link.RaiseFlags(StepOf(j));
      if (j == last) LetNextKernelStart(job_.releases_next_kernel);
      Work<kTidy>(j);
      if (j == last) break;
      if (signals) link.AwaitFlags(StepOf(j));
    }
    // The next call starts past every flag of this one, and as many sets on as this one had tiles.
    const bool finished = link.Finish(counter_, StepOf(tiles_) + kWindowSets);
    if (!adder_.Finish(job_, block_, finished))
      PoisonOutput<Format>(job_, block_, j > lag ? j - lag : 0, job_.shape().owners_per_output());
  }

  TRUESUM_INLINE bool IsWorker() const { return workers_.thread < workers_.threads; }
  TRUESUM_INLINE uint32_t StepOf(int32_t j) const { return start_ + static_cast<uint32_t>(j); }

  // All stages of one fit are compiled together, so that the instructions in use lie together.
  template <bool kTidy>
  TRUESUM_INLINE void Work(int32_t j) const {
    if (!IsWorker()) return;
    if constexpr (kTidy) {
      WorkOnWhole<Fit::kAligned>(j);
    } else {
      WithWholeFit<Format>(job_, [&](auto fit) { WorkOnWhole<decltype(fit)::value>(j); });
      const bool whole =
          job_.full_batches || WholePartOf(job_, workers_, j).places == job_.tile_vectors;
      if (__builtin_expect(whole, 1)) return;
      ForEachStage(j, [&](int, int32_t n, auto work) {
        ForEachRaggedBatch<Format, kWidth>(job_, workers_, n, work);
      });
    }
  }

  template <Fit kFit>
  TRUESUM_INLINE void WorkOnWhole(int32_t j) const {
    ForEachStage(j, [&](int stage, int32_t n, auto work) {
      const Tile tile = WholePartOf(job_, workers_, n);
      ForEachWholeBatch<Format, kWidth, kFit>(job_, workers_, tile, work,
                                              WorkInSpans(stage, tile, n));
    });
  }

  // Calls on_stage(stage, n, work) for each stage that has a tile in step j: the block's n-th. The
  // oldest tile comes first, since the less time data spends in the window, the less leaves cache.
  template <class OnStage>
  TRUESUM_INLINE void ForEachStage(int32_t j, OnStage on_stage) const {
    const auto run = [&](int stage, auto work) {
      const int32_t n = j - stage;
      if (n >= 0 && n < tiles_) on_stage(stage, n, [&](auto batch) { work(batch, n); });
    };
    if (job_.shape().gathers() && Receives<Format>(job_))
      run(kGather, [&](auto batch, int32_t n) { Gather(batch, n); });
    run(kReduce, [&](auto batch, int32_t n) { Reduce(batch, n); });
    run(kPush, [&](auto batch, int32_t n) { Push(batch, n); });
  }

  // Returns a row's place in a slot of the window at `distance`, in the set of the n-th tile.
  template <class Batch>
  TRUESUM_INLINE Vector* Slot(const Batch& batch, int row, int distance, int32_t n,
                              int slot) const {
    const uint32_t set = block_.index * kWindowSets + StepOf(n) % kWindowSets;
    const uint32_t first = (set * job_.ranks + slot) * job_.slot_vectors + batch.first;
    return job_.windows[distance] + first + row * kLockstepThreads;
  }

  static TRUESUM_INLINE Vector Take(const Vector* slot) {
    return kExpectsBoards<Format> ? LoadAnyWindow(slot) : LoadWindow(slot);
  }
  static TRUESUM_INLINE void Put(Vector* slot, const Vector& v) {
    kExpectsBoards<Format> ? StoreAnyWindow(slot, v) : StoreWindow(slot, v);
  }

  TRUESUM_INLINE bool Clears() const {
    return Format::kGeneral && !Format::kTidy && job_.deposit == Deposit::kStoreAndClear;
  }
  TRUESUM_INLINE bool IsAtomic() const {
    return !Format::kTidy && job_.deposit != Deposit::kStore && !Clears();
  }

  template <class Known>
  static TRUESUM_INLINE void AddAs(Deposit deposit, Vector* to, const Vector& v) {
    if constexpr (Known::kHasAtomics) {
      if (deposit == Deposit::kCasAtomic) return AddBySwapping<Known>(to, v);
      Known::template AddAtomically<Atomics::kBest>(to, v);
    }
  }
  template <class Known>
  static TRUESUM_RARE void AddBySwapping(Vector* to, Vector v) {
    Known::template AddAtomically<Atomics::kCas>(to, v);
  }
  static TRUESUM_OUT_OF_LINE void AddAnyType(Type type, Deposit deposit, Vector* to, Vector v) {
    WithFormat(type, [&](auto format) { AddAs<decltype(format)>(deposit, to, v); });
  }

  template <class Batch>
  TRUESUM_INLINE void Push(const Batch& batch, int32_t n) const {
    Vector addends[kRows][kWidth];
    batch.template LoadInputs<1, kWidth - 1>(addends);
    if (!IsAtomic()) {
      return batch.ForEachPeer(
          [&](int row, int d) { Put(Slot(batch, row, d, n, Opposite(job_, d)), addends[row][d]); });
    }
    batch.ForEachPeer([&](int row, int d) {
      Vector* slot = Slot(batch, row, d, n, kAtomicSlot);
      if constexpr (Format::kGeneral) {
        AddAnyType(job_.type, job_.deposit, slot, addends[row][d]);
      } else {
        AddAs<Format>(job_.deposit, slot, addends[row][d]);
      }
    });
  }

  template <class Batch>
  TRUESUM_INLINE void Reduce(const Batch& batch, int32_t n) const {
    const bool atomic = IsAtomic();
    Vector addends[kRows][kWidth];
    TRUESUM_UNROLL
    for (int row = 0; row < kRows; ++row) Fill(addends[row], IdentityWord<Format>(job_.type));
    batch.ForEachPeer([&](int row, int d) {
      if (d > 1 && atomic) return;
      addends[row][d] = Take(Slot(batch, row, 0, n, d == 1 && atomic ? kAtomicSlot : d));
    });
    batch.template LoadInputs<0, 1>(addends);
    TRUESUM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (!batch.Has(row)) break;
      const Vector sum = adder_.Sum(job_, addends[row], atomic ? 2 : job_.ranks);
      if (atomic || Clears()) Put(Slot(batch, row, 0, n, kAtomicSlot), Repeat(kEmptyAtomicSlot));
      if (job_.shape().gathers()) Put(Slot(batch, row, 0, n, kSumsSlot), sum);
      if (Receives<Format>(job_)) batch.Write(row, 0, sum);
    }
    if (kExpectsBoards<Format> && job_.on_boards()) return;
    if (Batch::kWhole && !atomic && !Clears() && !(kSumsSlot == 1 && job_.shape().gathers())) {
      batch.ForEachPeer([&](int row, int d) { Discard(Slot(batch, row, 0, n, d)); });
    }
  }

  template <class Batch>
  TRUESUM_INLINE void Gather(const Batch& batch, int32_t n) const {
    Vector sums[kRows][kWidth] = {};
    batch.ForEachPeer(
        [&](int row, int d) { sums[row][d] = Take(Slot(batch, row, d, n, kSumsSlot)); });
    batch.ForEachPeer([&](int row, int d) { batch.Write(row, d, sums[row][d]); });
  }

  // Sums of two ranks need no check, so the host can run a whole stage as one loop over a span.
  // Returns how many of the tile's places that has done.
  TRUESUM_INLINE uint32_t WorkInSpans([[maybe_unused]] int stage, [[maybe_unused]] const Tile& tile,
                                      [[maybe_unused]] int32_t n) const {
    if constexpr (kWidth == 2 && kLockstepThreads == 1 && !Format::kGeneral) {
      using Sum = FastSum<Format>;
      if (job_.deposit != Deposit::kStore || tile.places == 0 || !Sum::CanSumSpans()) return 0;
      const uint32_t places = tile.places / Sum::kLineVectors * Sum::kLineVectors;
      const Batch<Format, kWidth, Fit::kAligned> span = {job_, tile, 0};
      Vector* slot = Slot(span, 0, stage == kReduce ? 0 : 1, n, 1);
      if (stage == kPush) memcpy(slot, span.Input(0, 1).address, places * sizeof(Vector));
      if (stage == kGather) memcpy(span.Output(0, 1).address, slot, places * sizeof(Vector));
      if (stage != kReduce) return places;
      auto sum = Sum::template SumSpans</*kReply=*/false>;
      if (job_.shape().gathers()) sum = Sum::template SumSpans</*kReply=*/true>;
      sum(span.Input(0, 0).address, slot, places, job_.divisor, span.Output(0, 0).address);
      return places;
    }
    return 0;
  }

  const Job& job_;
  const Block block_;
  const Block workers_;
  const int32_t tiles_;
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t start_;  // The block had counted this many steps before the call.
  Adder<Format, kWidth> adder_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_PIPELINE_H_
