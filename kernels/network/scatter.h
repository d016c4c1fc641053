// The first stage of a sum across nodes. Each rank writes its addends to their leaders' staging
// memory, which has a part for each position in the node. Then it makes the rows of its own
// clients. With S bytes of input in a node of m ranks, a rank writes S(m-1)/m to its peers.

#ifndef TRUESUM_KERNELS_NETWORK_SCATTER_H_
#define TRUESUM_KERNELS_NETWORK_SCATTER_H_

#include "kernels/network/share.h"

namespace truesum {

// Rows are made from a Share, and have these methods:
//
//   Make()          fills the block's part of the rows.
//   ScalarOfRow(n)  is for the header of a client's n-th row.
//   Finish(number)  is called by all threads of one block, once the rows are complete.
template <class Rows>
class Scatter {
 public:
  static TRUESUM_INLINE void Run(const NetworkJob& job) {
    const Share share(job);
    MakeRows(share, ExchangeInNode(job, [&] { Push(share); }));
  }

  static TRUESUM_INLINE void MakeRows(const Share& share, bool exchanged) {
    const NetworkJob& job = share.job();
    const Rows rows(share);
    if (exchanged) rows.Make();
    if (ArrivesLast(&job.state->blocks_arrived)) rows.Finish(WriteHeaders(share, rows));
  }

 private:
  static TRUESUM_INLINE void Push(const Share& share) {
    const NetworkJob& job = share.job();
    const bool posts_scalar = job.node.operation.scaled && Block::Mine().thread == 0;
    for (int d = 0; d < share.members() && posts_scalar; ++d) {
      const float scalar = WithFormat(job.node.operation.type, [&](auto format) {
        return ScalarOf<decltype(format)>(job.node.sum());
      });
      StoreRelaxed(share.ScalarsAt(d) + job.position, uint64_t{BitsOfFloat(scalar)});
    }
    for (int d = 1; d < share.members(); ++d) {
      const int leader = PositionAt(job, d);
      const uint32_t items = ItemsOf(job, leader);
      Vector* part = job.node.staging[d] + job.position * items;
      CopyItems(
          Block::Mine(), items, [&](uint32_t item) { return share.Input(leader, item); },
          [&](uint32_t item, const Vector& v) { StoreAnyStaging(part + item, v); });
    }
  }

  // By now any block that has given up has said so. Returns the piece's number.
  static TRUESUM_INLINE uint32_t WriteHeaders(const Share& share, const Rows& rows) {
    const NetworkJob& job = share.job();
    const Block block = Block::Mine();
    const NetworkState& state = *job.state;
    const bool failed = LoadRelaxed(&ControlAt(job.node, 0)->failed) != 0;
    const uint32_t number = state.counts.scattered + 1;
    for (uint32_t client = block.thread; client < share.clients(); client += block.threads) {
      const uint32_t overflow_words = LoadRelaxed(&state.coded_words[client].overflow);
      for (int n = 0; n < share.RowsPerClient(); ++n) {
        *reinterpret_cast<RowHeader*>(share.Row(client, n)) = {
            job.node.signature, failed ? 0 : number | kNumbered, job.rank, rows.ScalarOfRow(n),
            overflow_words};
      }
    }
    Block::Sync(true);
    if (block.thread == 0) {
      if (job.awaited != nullptr) *job.awaited = {job.incoming, job.stride, number, job.row.kind};
      Count(job, &Counts::scattered);
    }
    return number | kNumbered;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_SCATTER_H_
