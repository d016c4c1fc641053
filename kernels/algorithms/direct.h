// Direct, for buffers that all ranks can reach. The owner of a slice reads it from every rank's
// input, and writes the sum to the output of each rank that receives it. So each byte moves once,
// and none through scratch. Before that, ranks tell each other "my input is ready and my output is
// free". After it, they raise flags that say "I am done with your buffers".
//
// Writing to a peer costs a fence before those flags, which takes microseconds. A reduce-scatter
// needs none, and neither does a short all-reduce out of place, where each rank reads all inputs.

#ifndef TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_
#define TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_

#include "kernels/protocol/tile.h"

namespace truesum {

template <class Format, int kWidth>
struct Direct {
  static TRUESUM_INLINE void Run(const Job& job) {
    const Block block = Block::Mine();
    uint32_t* counter = &ControlAt(job, 0)->counters.steps[block.index];
    const uint64_t state = BeginCall(job);
    const uint32_t step = LoadRelaxed(counter);
    Adder<Format, kWidth> adder(job, block);
    Link link(job, block, state, ControlAt(job, 0));
    adder.Post(job, link);
    const bool opened = link.ok();
    if (link.Talks()) {
      link.ExchangeOpenings(step + 1);
      // This keeps a late rank off the buffers of one that has already given up.
      link.CheckNoneAbandoned(step);
    }
    adder.Await(job, link);
    if (link.Sync()) {
      // Counting in vectors spares a short call a cache line of the job.
      const uint32_t stride = block.blocks * job.tile_vectors;
      int64_t first = uint32_t{block.index * job.tile_vectors};
      TRUESUM_NO_UNROLL
      for (int32_t n = 0; first < job.slice_vectors; ++n, first += stride) {
        if (first + stride >= job.slice_vectors) LetNextKernelStart();
        ReduceTile(job, block, adder, n, TileBetween(first, job.whole_vectors, job));
      }
    }
    link.ExchangeClosings(step, job.writes_to_peers);
    if (adder.Finish(job, block, link.Finish(counter, step + 2))) return;

    // A call that gives up cannot tell what the peers wrote, so all of its output becomes NaN.
    link.Abandon(step, opened);
    auto* output = static_cast<typename Format::Element*>(job.whole_output);
    const int64_t slice = job.slice_vectors * kPerVector<typename Format::Element>;
    for (int64_t begin = 0; begin < job.count; begin += slice) {
      Poison<Format>(job, block, 0, output + begin, job.count - begin);
    }
  }

  static TRUESUM_INLINE void ReduceTile(const Job& job, const Block& block,
                                        const Adder<Format, kWidth>& adder, int32_t n,
                                        const Tile& whole) {
    const auto reduce = [&](auto batch) {
      constexpr int kRows = BatchRows(kWidth);
      batch.stays_cached = true;
      Vector addends[kRows][kWidth];
      batch.template LoadInputs<0, kWidth>(addends);
      Vector sums[kRows];
      TRUESUM_UNROLL
      for (int row = 0; row < kRows; ++row) {
        sums[row] = adder.Sum(job, addends[row], job.ranks);
        batch.Write(row, 0, sums[row]);
      }
      if (job.writes_to_peers)
        batch.ForEachPeer([&](int row, int d) { batch.Write(row, d, sums[row]); });
    };
    WithWholeFit<Format>(job, [&](auto fit) {
      ForEachWholeBatch<Format, kWidth, decltype(fit)::value>(job, block, whole, reduce);
    });
    if (!Format::kTidy && whole.places != job.tile_vectors)
      ForEachRaggedBatch<Format, kWidth>(job, block, n, reduce);
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_
