// Direct, for buffers that all ranks can reach. The owner of a slice reads it from every rank's
// input, and writes the sum to the output of each rank that receives it. So each byte moves once,
// and none through scratch. A handshake opens and closes the call.
//
// Writing to a peer costs a fence before the closing, which takes microseconds. A reduce-scatter
// needs none, and neither does a short all-reduce out of place, where each rank reads all inputs.

#ifndef TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_
#define TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_

#include "kernels/protocol/handshake.h"
#include "kernels/protocol/tile.h"

namespace truesum {

template <class Format, int kWidth>
struct Direct {
  static TRUESUM_INLINE void Run(const Job& job) {
    const Block block = Block::Mine();
    uint32_t* counter = &ControlAt(job, 0)->counters.steps[block.index];
    FetchShares<Format, kWidth>(job);
    Handshake handshake(job, block, ControlAt(job, 0));
    const uint64_t state = BeginCall(job);
    const uint32_t step = LoadRelaxed(counter);
    Adder<Format, kWidth> adder(job, block);
    Link link(job, block, state, ControlAt(job, 0));
    adder.Post(job, link);
    handshake.Open(link, step);
    adder.Await(job, link);
    if (link.Sync()) Reduce(job, block, adder);
    handshake.Close(link, job.writes_to_peers);
    if (adder.Finish(job, block, link.Finish(counter, handshake.next_step()))) return;

    // A call that gives up cannot tell what the peers wrote, so all of its output becomes NaN.
    handshake.Withdraw(link);
    auto* output = static_cast<typename Format::Element*>(job.whole_output);
    const int64_t slice = job.slice_vectors * kPerVector<typename Format::Element>;
    for (int64_t begin = 0; begin < job.count; begin += slice) {
      Poison<Format>(job, block, 0, output + begin, job.count - begin);
    }
  }

  static TRUESUM_INLINE void Reduce(const Job& job, const Block& block,
                                    const Adder<Format, kWidth>& adder) {
    constexpr int kRows = BatchRows(kWidth);
    const auto reduce = [&](auto batch) {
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
    // Counting in vectors spares a short call a cache line of the job.
    const uint32_t stride = block.blocks * job.tile_vectors;
    int64_t first = uint32_t{block.index * job.tile_vectors};
    if constexpr (Format::kBrief) {
      // A thread has at most one batch in a tile.
      const uint32_t lane = block.thread % kLockstepThreads;
      const uint32_t place = (block.thread - lane) * kRows + lane;
      if (place >= job.tile_vectors) return;
      TRUESUM_NO_UNROLL
      for (first += place; first < job.slice_vectors; first += stride) {
        if (first + stride >= job.slice_vectors) LetNextKernelStart(job.releases_next_kernel);
        reduce(Batch<Format, kWidth, Fit::kAligned>{job, {first, 0}, 0});
      }
    } else {
      TRUESUM_NO_UNROLL
      for (int32_t n = 0; first < job.slice_vectors; ++n, first += stride) {
        if (first + stride >= job.slice_vectors) LetNextKernelStart(job.releases_next_kernel);
        const Tile whole = TileBetween(first, job.whole_vectors, job);
        WithWholeFit<Format>(job, [&](auto fit) {
          ForEachWholeBatch<Format, kWidth, decltype(fit)::value>(job, block, whole, reduce);
        });
        if (whole.places != job.tile_vectors)
          ForEachRaggedBatch<Format, kWidth>(job, block, n, reduce);
      }
    }
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_
