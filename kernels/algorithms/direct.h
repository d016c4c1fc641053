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

template <class J>
struct Direct {
  static TRUESUM_INLINE void Run(const J& job) {
    const Block block = Block::Mine();
    uint32_t* counter = &ControlAt(job, 0)->counters.steps[block.index];
    job.FetchParameters();
    Handshake handshake(job, block, ControlAt(job, 0));
    const uint64_t state = BeginCall(job);
    const uint32_t step = LoadRelaxed(counter);
    Reducer<J> reducer(job, block);
    PeerSync sync(job, block, state, ControlAt(job, 0));
    reducer.Post(sync);
    handshake.Open(sync, step);
    reducer.Await(sync);
    if (sync.Sync()) Reduce(job, block, reducer);
    handshake.Close(sync, job.writes_to_peers);
    if (reducer.Finish(sync.Finish(counter, handshake.next_step()))) return;

    // A call that gives up cannot tell what the peers wrote, so all of its output becomes NaN.
    handshake.Withdraw(sync);
    PoisonWholeOutput(job, block);
  }

  static TRUESUM_INLINE void Reduce(const J& job, const Block& block, const Reducer<J>& reducer) {
    constexpr int kRows = J::kBatchRows;
    // A warp has at most one batch in each tile. The host's one thread takes all in turn.
    const uint32_t lane = block.thread % kLockstepThreads;
    const uint32_t base = (block.thread - lane) * kRows;
    const uint32_t stride = kLockstepThreads > 1 ? block.blocks * job.tile_vectors : kRows;
    if (base >= job.tile_vectors) return;
    TRUESUM_NO_UNROLL
    for (int64_t first = block.index * job.tile_vectors + base; first < job.slice_vectors;
         first += stride) {
      if (first + stride >= job.slice_vectors) LetNextKernelStart(job.releases_next_kernel);
      WithBatchAt(job, first, lane, [&](auto batch) {
        batch.stays_cached = true;
        Vector addends[kRows][J::kWidth];
        batch.template LoadInputs<0, J::kWidth>(addends, reducer.Identity());
        Vector sums[kRows];
        TRUESUM_UNROLL
        for (int row = 0; row < kRows; ++row) {
          sums[row] = reducer.Reduce(addends[row], job.Ranks());
          batch.Write(row, 0, sums[row]);
        }
        if (job.writes_to_peers)
          batch.ForEachPeer([&](int row, int d) { batch.Write(row, d, sums[row]); });
      });
    }
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_DIRECT_H_
