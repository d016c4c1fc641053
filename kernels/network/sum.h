// The second stage of a sum across nodes, in which an owner adds up its rows. If any of them is
// from another call, or from a leader that has given up, all its sums are NaN.

#ifndef TRUESUM_KERNELS_NETWORK_SUM_H_
#define TRUESUM_KERNELS_NETWORK_SUM_H_

#include "kernels/network/node.h"

namespace truesum {

// Sums::Run(job, sound) stores the slice's sums.
template <class Sums>
class SumOfRows {
 public:
  static TRUESUM_INLINE void Run(const NetworkJob& job) {
    const bool sound = CheckHeaders(job);
    if (job.sums != nullptr || job.node.receives) Sums::Run(job, sound);
    if (Block::Mine().index != 0 || Block::Mine().thread != 0) return;
    Count(job, &Counts::summed);
    if (job.last) Count(job, &Counts::ended);
  }

 private:
  // Only the first row of a message is sure to lie where this rank expects it, so the first row
  // that is wrong is the one to report.
  static TRUESUM_INLINE bool CheckHeaders(const NetworkJob& job) {
    const Block block = Block::Mine();
    const Signature& mine = job.node.signature;
    // NCCL may deliver an earlier piece's row for a leader whose transfer has been aborted.
    const uint32_t number = IncomingHeader(job, job.first_own_row).number;
    const auto right = [&](int n) {
      const RowHeader& header = IncomingHeader(job, n);
      return header.number != 0 && header.number == number &&
             header.signature.words[0] == mine.words[0] &&
             header.signature.words[1] == mine.words[1];
    };
    const bool troubled = LoadRelaxed(&job.state->troubled) != 0;
    const bool going = !SeesStop(job) && !troubled;
    bool sound = going;
    // The first thread is busy with the stop word, which crosses the bus.
    for (int n = block.threads - 1 - block.thread; n < job.incoming_rows; n += block.threads)
      sound &= right(n);
    if (Block::Sync(sound)) return true;
    for (int n = 0; going && block.index == 0 && block.thread == 0 && n < job.incoming_rows; ++n) {
      if (right(n)) continue;
      StoreRelaxed(&job.state->troubled, uint32_t{1});
      job.progress->mine = mine;
      job.progress->theirs = IncomingHeader(job, n);
      StoreRelease(&job.progress->troubled, uint32_t{1});  // Pairs with the host's acquire.
      break;
    }
    return false;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_SUM_H_
