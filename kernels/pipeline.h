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
// With atomics, all peers add into slot 1 instead, and the owner sets it back to -0 as it reads.
//
// An all-reduce of two ranks passes one slot to and fro, each thread writing where it has just
// read. That halves the window, and the trips of a cache line. The owner writes its sums over the
// addends in slot 1. With atomics the stages are others: the owner seeds slot 0 with its addends,
// the peer adds its own and reads the sums, and then the owner reads them.
//
// With S bytes of input on n ranks, S(n-1)/n cross each rank's link, twice in an all-reduce.

#ifndef TRUESUM_KERNELS_PIPELINE_H_
#define TRUESUM_KERNELS_PIPELINE_H_

#include <cstdint>

#include "kernels/pipeline_stages.h"

namespace truesum {

template <int kWidth>
struct Pipeline {
  static TRUESUM_INLINE void Run(const Job& job) {
    const Crew crew = Crew::Mine();
    uint32_t* counter = &ControlAt(job, 0)->counters.steps[crew.index];
    const uint32_t start = LoadRelaxed(counter);
    Link link(job, crew);
    const Stages<kWidth> stages(job, crew.Workers(), start);
    const int32_t tiles = job.steps - (crew.index < job.blocks_in_last_step ? 0 : 1);
    const auto has_tile = [&](int32_t n) { return n >= 0 && n < tiles; };
    const int32_t last = tiles - 1 + (job.gather ? 4 : 2);

    int32_t j = 0;
    for (bool ok = link.Sync(); ok; ok = link.Sync(), ++j) {
      const bool signals = j != last && (has_tile(j - 1) || has_tile(j - 3));
      const uint32_t step = start + static_cast<uint32_t>(j);
      if (signals) link.RaiseFlags(step);
      stages.Work(j);
      if (j == last) break;
      if (j == 0) link.CompareSignatures();
      if (signals) link.AwaitFlags(step);
    }
    // Past every flag of this call, and as many sets on as it had tiles.
    link.Finish(counter, start + static_cast<uint32_t>(tiles) + kWindowSets);

    if (link.ok()) return;
    const int32_t done = j - (job.gather ? 4 : 2);
    for (int d = 0; d < (job.gather ? job.ranks : 1); ++d) {
      Poison(job, crew, done > 0 ? done : 0, job.shares[d].output, job.shares[d].elements);
    }
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PIPELINE_H_
