// The last stage of a sum across nodes, if it gathers. Each leader writes its clients' sums to its
// own staging memory once, and the node's other ranks read them there. With S bytes of output in a
// node of m ranks, a rank reads S(m-1)/m from its peers.

#ifndef TRUESUM_KERNELS_NETWORK_GATHER_H_
#define TRUESUM_KERNELS_NETWORK_GATHER_H_

#include "kernels/network/node.h"

namespace truesum {

struct Gather {
  static TRUESUM_INLINE void Run(const NetworkJob& job) {
    const uint32_t vectors = job.row.vectors;
    const Vector nan = Repeat(NanWord(job.node.operation.type));
    const bool arrived = Block::Sync(!SeesStop(job));
    const auto own = [&](uint32_t item) {
      const char* sums = job.sums + item / vectors * job.sums_stride;
      return arrived ? LoadStaging(sums + item % vectors * sizeof(Vector)) : nan;
    };
    const bool exchanged = ExchangeInNode(job, [&] {
      if (job.node.ranks == 1) return;
      CopyItems(
          Block::Mine(), ItemsOf(job, job.position), own,
          [&](uint32_t item, const Vector& v) { StoreAnyStaging(job.node.staging[0] + item, v); });
    });
    for (int d = 0; d < job.node.ranks && job.node.receives; ++d) {
      const int leader = PositionAt(job, d);
      const auto load = [&](uint32_t item) {
        if (!exchanged) return nan;
        return d == 0 ? own(item) : LoadAnyStaging(job.node.staging[d] + item);
      };
      CopyItems(Block::Mine(), ItemsOf(job, leader), load, [&](uint32_t item, const Vector& v) {
        const int turn = job.first_turns[leader] + static_cast<int>(item / vectors);
        StoreResult(job.node.sum(), OffsetOf(job, turn, item % vectors), v);
      });
    }
    if (Block::Mine().index == 0 && Block::Mine().thread == 0 && job.last)
      Count(job, &Counts::ended);
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_GATHER_H_
