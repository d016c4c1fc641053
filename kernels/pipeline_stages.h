// The work of one step of the pipeline; pipeline.h says what the stages do, and when they may.

#ifndef TRUESUM_KERNELS_PIPELINE_STAGES_H_
#define TRUESUM_KERNELS_PIPELINE_STAGES_H_

#include <cstdint>

#include "kernels/tile.h"

namespace truesum {

template <int kWidth>
class Stages {
 public:
  // `start` is the block's count of steps before this call.
  TRUESUM_INLINE Stages(const Job& job, const Crew& workers, uint32_t start)
      : job_(job), workers_(workers), start_(start) {}

  // Step j. Each fit's stages are compiled together, so that the instructions in use are too.
  TRUESUM_INLINE void Work(int32_t j) const {
    if (workers_.thread >= workers_.threads) return;
    if (job_.aligned || kLockstepThreads == 1) {  // The host does not mind alignment.
      WorkOnWhole<Fit::kAligned>(j);
    } else if constexpr (kLockstepThreads > 1) {
      WorkOnWhole<Fit::kShifted>(j);
    }
    constexpr int kGrain = kRows * kLockstepThreads;
    const bool all_whole =
        job_.whole_vectors == job_.slice_vectors && job_.whole_vectors % kGrain == 0;
    if (__builtin_expect(all_whole || WholePartOf(job_, workers_, j).places == job_.tile_vectors,
                         1))
      return;
    ForEachStage(j, [&](int lag, auto work) {
      ForEachRaggedBatch<kWidth>(job_, workers_, TileOf(job_, workers_, j - lag), work);
    });
  }

 private:
  static constexpr int kRows = kBatchRows<kWidth>;
  static constexpr int kSumsSlot = kWidth == 2 ? 1 : 0;

  template <Fit kFit>
  TRUESUM_INLINE void WorkOnWhole(int32_t j) const {
    ForEachStage(j, [&](int lag, auto work) {
      const Tile tile = WholePartOf(job_, workers_, j - lag);
      ForEachWholeBatch<kWidth, kFit>(job_, workers_, tile, work, WorkInSpans(tile, lag, j));
    });
  }

  // The oldest first: the less time data spends in the window, the less of it leaves the cache.
  template <class OnTile>
  TRUESUM_INLINE void ForEachStage(int32_t j, OnTile on_tile) const {
    const uint32_t step = start_ + static_cast<uint32_t>(j);
    if constexpr (kWidth == 2) {
      if (job_.gather && job_.deposit != Deposit::kStore) {
        on_tile(4, [&](auto batch) { Collect(batch, 0, step - 4); });
        on_tile(2, [&](auto batch) { AddToSeeds(batch, step - 2); });
        return on_tile(0, [&](auto batch) { Seed(batch, step); });
      }
    }
    if (job_.gather) on_tile(4, [&](auto batch) { Gather(batch, step - 4); });
    on_tile(2, [&](auto batch) { Reduce(batch, step - 2); });
    on_tile(0, [&](auto batch) { Push(batch, step); });
  }

  // Does the stage that is `lag` steps behind on the tile's first places, and tells how many.
  TRUESUM_INLINE uint32_t WorkInSpans([[maybe_unused]] const Tile& tile, [[maybe_unused]] int lag,
                                      [[maybe_unused]] int32_t j) const {
#ifndef __CUDACC__
    if (kWidth == 2 && job_.deposit == Deposit::kStore && tile.places != 0 && Spans::Available()) {
      const uint32_t places = tile.places / Spans::kLineVectors * Spans::kLineVectors;
      const uint32_t step = start_ + static_cast<uint32_t>(j - lag);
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
      if (atomic) StoreWindow(Slot(batch, 0, step, 1) + offset, Repeat(kIdentityPair));
      if (job_.gather) StoreWindow(Slot(batch, 0, step, kSumsSlot) + offset, sum);
      batch.Write(row, 0, sum);
    }
    if (Batch::kWhole && !atomic && !(kSumsSlot == 1 && job_.gather)) {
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
  }

  // Reading the sums off their boundary is much cheaper than storing them so. It leaves out the two
  // ends of the tile's whole batches, a vector's worth a slice, of which threads take an element
  // each.
  template <class Batch>
  TRUESUM_INLINE void GatherShifted(const Batch& batch, uint32_t step) const {
    const int head = HeadOf(job_.shares[0].output);
    const auto place = static_cast<int>(batch.first);
    const auto places = static_cast<int>(batch.tile.places / kLockstepThreads * kLockstepThreads);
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

  // The three stages of two ranks' atomic all-reduce, in slot 0.
  template <class Batch>
  TRUESUM_INLINE void Seed(const Batch& batch, uint32_t step) const {
    Vector addends[kRows][kWidth];
    batch.template LoadInputs<0, 1>(addends);
    batch.ForEachPeer([&](int row, int, int offset) {
      StoreWindow(Slot(batch, 0, step, 0) + offset, addends[row][0]);
    });
  }

  template <class Batch>
  TRUESUM_INLINE void AddToSeeds(const Batch& batch, uint32_t step) const {
    Vector addends[kRows][kWidth];
    batch.template LoadInputs<1, 1>(addends);
    batch.ForEachPeer([&](int row, int, int offset) {
      AddAtomically(job_.deposit, Slot(batch, 1, step, 0) + offset, addends[row][1]);
    });
    Collect(batch, 1, step);
  }

  template <class Batch>
  TRUESUM_INLINE void Collect(const Batch& batch, int distance, uint32_t step) const {
    Vector sums[kRows][kWidth] = {};
    batch.ForEachPeer([&](int row, int, int offset) {
      sums[row][0] = LoadWindow(Slot(batch, distance, step, 0) + offset);
    });
    batch.ForEachPeer([&](int row, int, int) {
      sums[row][1] = Repeat(kIdentityPair);
      batch.Write(row, distance, ExactSum(sums[row], 2, job_.divisor));
    });
  }

  const Job& job_;
  const Crew workers_;
  const uint32_t start_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PIPELINE_STAGES_H_
