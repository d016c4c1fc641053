// What the stages of a sum across nodes share: the slices, and the exchange among a node's ranks.
//
// A leader's share of a piece is its clients' slices, one after the other. An item is one vector of
// that. Items go to the grid's threads in turn, so a block deals with the same ones on every rank.

#ifndef TRUESUM_KERNELS_NETWORK_NODE_H_
#define TRUESUM_KERNELS_NETWORK_NODE_H_

#include "kernels/network/network_job.h"
#include "kernels/protocol/handshake.h"
#include "kernels/sum/result.h"

namespace truesum {

TRUESUM_INLINE uint32_t ClientsOf(const NetworkJob& job, int position) {
  return job.first_turns[position + 1] - job.first_turns[position];
}
TRUESUM_INLINE uint32_t ItemsOf(const NetworkJob& job, int position) {
  return ClientsOf(job, position) * job.row.vectors;
}

TRUESUM_INLINE int PositionAt(const NetworkJob& job, int distance) {
  return (job.position + distance) % job.node.ranks;
}

// Returns how many bytes into an output, or into a part of an input, a vector of a turn's slice is.
TRUESUM_INLINE int64_t OffsetOf(const NetworkJob& job, int turn, uint32_t vector) {
  return job.first + turn * job.turn_step + int64_t{vector} * kVectorBytes;
}

TRUESUM_INLINE const RowHeader& IncomingHeader(const NetworkJob& job, int n) {
  return *reinterpret_cast<const RowHeader*>(job.incoming + n * job.stride);
}

// Returns where the sums go that lie so many bytes into this rank's slice.
TRUESUM_INLINE Cursor<> SumAt(const NetworkJob& job, int64_t offset) {
  if (job.sums == nullptr)
    return At(job.node.operands.output, job.node.operands.bytes,
              OffsetOf(job, job.turn, 0) + offset);
  const char* own = job.sums + (job.turn - job.first_turns[job.position]) * job.sums_stride;
  Cursor<> cursor = At(own, job.turn_step, offset);
  cursor.stays_cached = true;
  return cursor;
}

// Returns the run at a `place` in the kernel's n-th coded row. Even a damaged place lies within it.
TRUESUM_INLINE uint32_t* RunAt(const NetworkJob& job, const RunEntry* index, uint32_t n,
                               uint32_t place) {
  const bool overflows = (place & RunEntry::kOverflows) != 0;
  const uint32_t words = overflows ? job.overflow_stride / 4 : job.room_words;
  void* first = overflows ? static_cast<void*>(job.overflow + n * job.overflow_stride)
                          : const_cast<RunEntry*>(index + job.row.runs());
  place &= ~RunEntry::kOverflows;
  return static_cast<uint32_t*>(first) + (place < words ? place : 0);
}

template <class Work>
TRUESUM_INLINE void ForEachItem(const Block& block, uint32_t items, Work work) {
  const uint32_t threads = block.blocks * block.threads;
  for (uint32_t i = block.index * block.threads + block.thread; i < items; i += threads) work(i);
}

// Calls store(item, load(item)) for this thread's items, with several loads in flight.
template <class Load, class Store>
TRUESUM_INLINE void CopyItems(const Block& block, uint32_t items, Load load, Store store) {
  constexpr int kAtOnce = kLockstepThreads > 1 ? 4 : 1;
  const uint32_t threads = block.blocks * block.threads;
  for (uint32_t i = block.index * block.threads + block.thread; i < items; i += kAtOnce * threads) {
    Vector vectors[kAtOnce];
    TRUESUM_UNROLL
    for (int n = 0; n < kAtOnce; ++n) {
      if (i + n * threads < items) vectors[n] = load(i + n * threads);
    }
    TRUESUM_UNROLL
    for (int n = 0; n < kAtOnce; ++n) {
      if (i + n * threads < items) store(i + n * threads, vectors[n]);
    }
  }
}

// Runs `write`, which may fill any of the node's staging memory. If this returns true, the block
// may read what its counterparts wrote, to the end of the kernel: no rank writes there again before
// all have opened their next exchange.
template <class Write>
TRUESUM_INLINE bool ExchangeInNode(const NetworkJob& job, Write write) {
  const Block block = Block::Mine();
  uint32_t* counter = &ControlAt(job.node, 0)->counters.steps[block.index];
  auto* inbox = reinterpret_cast<Control*>(job.node.inbox);
  Handshake handshake(job.node, block, inbox);
  const uint64_t state = BeginCall(job.node);
  const uint32_t step = LoadRelaxed(counter);
  PeerSync sync(job.node, block, state, inbox);
  handshake.Open(sync, step);
  if (sync.Sync()) write();
  sync.Sync();
  sync.RaiseFlags(step + 2);
  sync.AwaitFlags(step + 2);
  return sync.Finish(counter, step + 2);
}

// A transfer that is aborted just ends, and leaves an earlier call's data. One thread of a block
// asks, since the answer comes across the bus.
TRUESUM_INLINE bool SeesStop(const NetworkJob& job) {
  return Block::Mine().thread == 0 && LoadRelaxed(&job.progress->stop) != 0;
}

// Adds one to a count, and tells the host. One thread of a kernel calls this.
TRUESUM_INLINE void Count(const NetworkJob& job, uint32_t Counts::* count) {
  StoreAfterOwnWrites(&(job.progress->counts.*count), ++(job.state->counts.*count));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_NODE_H_
