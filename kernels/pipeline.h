// The pipeline, for large messages: tiles stream through a window small enough to stay in cache.
// In step j, a block's workers
//
//   gather tile j - 4  the other slices' sums, from their owners' windows (all-reduce only);
//   reduce tile j - 2  their own slice, into the output and, in an all-reduce, their window;
//   push   tile j      their addends, into each owner's window;
//
// while its last warp exchanges flags for step j - 1. A system-wide fence takes microseconds, and
// this hides it. So step j knows that every rank has finished step j - 2.
//
// Tiles take turns among four sets of slots, also from one call to the next: a set is written in
// step j, read in step j + 2, and known to be free in step j + 4. The next call's first two tiles,
// which wait for nothing, thus avoid the two sets that a peer may still be reading. Slot 0 of a set
// holds the owner's sums, and slot d the addends from distance d.
//
// Of two ranks, the owner writes its sums over the addends, and the peer its next addends over
// those sums, each thread where it has just read. That halves the window, and the trips of a cache
// line.
//
// With atomics, all peers add into slot 1 instead, and its last reader sets it back to -0.
//
// With S bytes of input on n ranks, S(n-1)/n cross each rank's link, twice in an all-reduce.

#ifndef TRUESUM_KERNELS_PIPELINE_H_
#define TRUESUM_KERNELS_PIPELINE_H_

#include <cstdint>

#include "kernels/tile.h"

namespace truesum {

template <int kWidth>
class Pipeline {
 public:
  static TRUESUM_INLINE void Run(const Job& job) {
    const Crew crew = Crew::Mine();

    uint32_t* counter = &ControlAt(job, 0)->counters.steps[crew.index];
    const uint32_t start = LoadRelaxed(counter);
    Link link(job, crew);
    const Pipeline pipeline(job, crew.Workers(), start);
    const int lag = job.gather ? 4 : 2;
    const auto has_tile = [&](int64_t n) { return TileOf(job, crew, n).places != 0; };

    int64_t j = 0;
    for (bool ok = link.Sync(); ok; ok = link.Sync(), ++j) {
      const bool last = j >= lag && !has_tile(j + 1 - lag);
      const bool signals = !last && (has_tile(j - 1) || has_tile(j - 3));
      const uint32_t step = start + static_cast<uint32_t>(j);
      if (signals) link.RaiseFlags(step);
      pipeline.Work(j);
      if (last) break;
      if (j == 0) link.CompareSignatures();
      if (signals) link.AwaitFlags(step);
    }
    // Past every flag of this call, and as many sets on as it had tiles.
    link.Finish(counter, start + static_cast<uint32_t>(j + 1 - lag) + kWindowSets);

    if (link.ok()) return;
    for (int d = 0; d < (job.gather ? job.ranks : 1); ++d) {
      const int64_t done = j - (d == 0 ? 2 : 4);
      Poison(job, crew, done > 0 ? done : 0, job.shares[d].output, job.shares[d].elements);
    }
  }

 private:
  static constexpr int kRows = Batch<kWidth, Fit::kRagged>::kRows;
  static constexpr int kSumsSlot = kWidth == 2 ? 1 : 0;

  TRUESUM_INLINE Pipeline(const Job& job, const Crew& workers, uint32_t start)
      : job_(job), workers_(workers), start_(start) {}

  TRUESUM_INLINE void Work(int64_t j) const {
    if (workers_.thread >= workers_.threads) return;
    const uint32_t step = start_ + static_cast<uint32_t>(j);
    const auto on_tile = [&](int lag, auto work) {
      const Tile tile = TileOf(job_, workers_, j - lag);
      ForEachBatch<kWidth>(job_, workers_, tile, work, WorkInSpans(tile, lag, step - lag));
    };
    // The oldest first: the less time data spends in the window, the less of it leaves the cache.
    if (job_.gather) on_tile(4, [&](auto batch) { Gather(batch, step - 4); });
    on_tile(2, [&](auto batch) { Reduce(batch, step - 2); });
    on_tile(0, [&](auto batch) { Push(batch, step); });
  }

  // Does the stage that is `lag` steps behind on the tile's first places, and tells how many.
  TRUESUM_INLINE uint32_t WorkInSpans([[maybe_unused]] const Tile& tile, [[maybe_unused]] int lag,
                                      [[maybe_unused]] uint32_t step) const {
#ifndef __CUDACC__
    if (kWidth == 2 && job_.deposit == Deposit::kStore && tile.places != 0 && Spans::Available()) {
      const uint32_t places = WholePlaces(job_, tile) / Spans::kLineVectors * Spans::kLineVectors;
      const Batch<kWidth, Fit::kAligned> start = {job_, tile, 0};
      const auto input = [&](int d) { return start.In(job_.shares[d].input, 0, d).address; };

      const auto output = [&](int d) { return start.In(job_.shares[d].output, 0, d).address; };
      if (lag == 0) {
        Spans::Copy(Slot(start, 1, step, 1), input(1), places);
      } else if (lag == 2) {
        const auto sum = job_.gather ? Spans::Sum<true> : Spans::Sum<false>;
        sum(input(0), Slot(start, 0, step, 1), places, job_.divisor, output(0));
      } else {
        Spans::Copy(output(1), Slot(start, 1, step, 1), places);
      }
      return places;
    }
#endif
    return 0;
  }

  // The batch's first place in a slot of the window at `distance`.
  template <class Batch>
  TRUESUM_INLINE Vector* Slot(const Batch& batch, int distance, uint32_t step, int slot) const {
    return AreaAt(job_, distance) +
           (((workers_.index * kWindowSets + step % kWindowSets) * job_.ranks + slot) *
                job_.slot_vectors +
            batch.first);
  }

  template <class Batch>
  TRUESUM_INLINE void Push(const Batch& batch, uint32_t step) const {
    Vector addends[kRows][kWidth];
    batch.template LoadInputs<1, kWidth - 1>(addends);
    if (job_.deposit == Deposit::kStore) {
      batch.ForEachPeer([&](int row, int d, int offset) {
        StoreWindow(Slot(batch, d, step, Opposite(job_, d)) + offset, addends[row][d]);
      });
    } else {
      batch.ForEachPeer([&](int row, int d, int offset) {
        AddAtomically(job_.deposit, Slot(batch, d, step, 1) + offset, addends[row][d]);
      });
    }
  }

  template <class Batch>
  TRUESUM_INLINE void Reduce(const Batch& batch, uint32_t step) const {
    const bool atomic = job_.deposit != Deposit::kStore;
    const bool sums_replace_addends = kSumsSlot == 1 && job_.gather;
    const int count = atomic ? 2 : job_.ranks;
    Vector addends[kRows][kWidth];
    TRUESUM_UNROLL
    for (int row = 0; row < kRows; ++row) Clear(addends[row]);
    batch.ForEachPeer([&](int row, int d, int offset) {
      if (d == 1 || !atomic) addends[row][d] = LoadWindow(Slot(batch, 0, step, d) + offset);
    });
    batch.template LoadInputs<0, 1>(addends);
    TRUESUM_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (!batch.Has(row)) break;
      const int offset = row * kLockstepThreads;
      const Vector sum = ExactSum(addends[row], count, job_.divisor);
      if (atomic && !sums_replace_addends)
        StoreWindow(Slot(batch, 0, step, 1) + offset, Repeat(kIdentityPair));
      if (job_.gather) StoreWindow(Slot(batch, 0, step, kSumsSlot) + offset, sum);
      batch.Write(row, 0, sum);
    }
    if (Batch::kWhole && !atomic && !sums_replace_addends) {
      batch.ForEachPeer([&](int, int d, int offset) { Discard(Slot(batch, 0, step, d) + offset); });
    }
  }

  template <class Batch>
  TRUESUM_INLINE void Gather(const Batch& batch, uint32_t step) const {
    if constexpr (Batch::kShifted && kRows == 1) return GatherShifted(batch, step);
    Vector sums[kRows][kWidth] = {};
    batch.ForEachPeer([&](int row, int d, int offset) {
      sums[row][d] = LoadWindow(Slot(batch, d, step, kSumsSlot) + offset);
    });
    batch.ForEachPeer([&](int row, int d, int) { batch.Write(row, d, sums[row][d]); });
    if (kSumsSlot == 1 && job_.deposit != Deposit::kStore) {
      batch.ForEachPeer([&](int, int d, int offset) {
        StoreWindow(Slot(batch, d, step, 1) + offset, Repeat(kIdentityPair));
      });
    }
  }

  // Reading the sums off their boundary is much cheaper than storing them so. It leaves out the two
  // ends of the tile's whole batches, a vector's worth a slice, of which threads take an element
  // each.
  template <class Batch>
  TRUESUM_INLINE void GatherShifted(const Batch& batch, uint32_t step) const {
    const int head = HeadOf(job_.shares[0].output);
    const auto place = static_cast<int>(batch.first);
    const auto places =
        static_cast<int>(WholePlaces(job_, batch.tile) / kLockstepThreads * kLockstepThreads);
    const auto sums_at = [&](int d) {
      return reinterpret_cast<const uint16_t*>(Slot(batch, d, step, 0));
    };
    const auto output_at = [&](int d) { return batch.In(job_.shares[d].output, 0, d).address; };
    const int element = place % kVectorElements;
    const int end = element + ((element < head ? 0 : places - 1) - place) * kVectorElements;
    const auto load_end = [&](int d) {
      return LoadElements(sums_at(d < job_.ranks ? d : 0) + end, d < job_.ranks ? 1 : 0).pairs[0];
    };

    int distance = 1 + place / kVectorElements;
    uint32_t at_end = load_end(distance);  // In flight with the rest.
    if (place + 1 < places) {
      Vector sums[kRows][kWidth] = {};
      batch.ForEachPeer(
          [&](int row, int d, int) { sums[row][d] = LoadUnaligned(sums_at(d) + head); });
      batch.ForEachPeer(
          [&](int row, int d, int) { StoreStreaming(output_at(d) + head, sums[row][d]); });
    }
    TRUESUM_NO_UNROLL
    while (distance < job_.ranks) {
      output_at(distance)[end] = static_cast<uint16_t>(at_end);
      distance += places / kVectorElements;
      at_end = load_end(distance);
    }
  }

  const Job& job_;
  const Crew workers_;
  const uint32_t start_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PIPELINE_H_
