// The work of a GPU between the transfers of a sum across nodes. plugin/plan/rails.h says who talks
// to whom.
//
// A long call is cut into pieces. Each has a slice for each owner. In every node one rank is that
// owner's leader. Three stages alternate with two transfers:
//
//   scatter  A node's ranks hand their addends to the leaders, which make rows of them.
//            Then each leader sends the rows to their owner, as one message.
//   sum      The owner adds up the rows from all nodes.
//            If the call gathers, the owner then sends the sum to its leaders.
//   gather   A node's ranks fetch the sums from the leaders.

#ifndef TRUESUM_KERNELS_NETWORK_NETWORK_JOB_H_
#define TRUESUM_KERNELS_NETWORK_NETWORK_JOB_H_

#include "kernels/protocol/job.h"

namespace truesum {

enum class RowKind : uint8_t {
  kAddends,   // A row holds one rank's elements as they are.
  kNodeSums,  // A row holds a node's sums in fp32.
  // The same for a 16-bit type, followed by a byte for each vector and by spare room. The byte has
  // a bit for each hard element, whose sum may not be exact. While the room lasts, a hard element
  // has an entry there with the node's addends, and its fp32 is a NaN that holds the entry's
  // number.
  kCompact,
};

constexpr uint32_t kNumbered = 1U << 31;

// Each row begins with this.
struct alignas(16) RowHeader {
  Signature signature;
  uint32_t number;  // The piece's, with kNumbered set. It is 0 if the leader has given up.
  int32_t leader;
  float scalar;   // In a row of addends, that of their rank.
  uint32_t hard;  // So many elements are.
};

struct RowLayout {
  // This makes the spare room about 4% of the elements for a node of 8, and a row 19% longer.
  static constexpr int kSpareBytesPerVector = 5;

  RowKind kind;
  int element_bytes;
  int entry_elements;  // The largest node has so many ranks.
  uint32_t vectors;    // Of a slice.

  constexpr int64_t data_bytes() const {
    return vectors * int64_t{sizeof(Vector)} * (kind == RowKind::kAddends ? 1 : 4 / element_bytes);
  }
  constexpr int64_t marks_offset() const { return int64_t{sizeof(RowHeader)} + data_bytes(); }
  constexpr int64_t entries_offset() const { return marks_offset() + RoundUp(vectors, 2); }
  constexpr uint32_t room() const { return vectors * kSpareBytesPerVector / (2 * entry_elements); }
  constexpr int64_t bytes() const {
    if (kind != RowKind::kCompact) return marks_offset();
    return RoundUp(entries_offset() + int64_t{room()} * entry_elements * 2, sizeof(Vector));
  }
};

// These count pieces.
struct Counts {
  uint32_t scattered;
  uint32_t summed;
  uint32_t ended;
};

// The start of the route's scratch.
struct NetworkState {
  Counts counts;
  uint32_t blocks_arrived;
  uint32_t troubled;
  uint32_t hard[kMaxAddends];   // It goes by client, and is 0 between kernels.
  int32_t owners[kMaxAddends];  // The rank of each turn.
  Control control;              // For a rank that is alone in its node.
};

// Host memory, through which the kernels and the host tell each other how the calls are doing.
struct Progress {
  uint32_t stop;  // The host sets this before it aborts any transfer.
  Counts counts;
  uint64_t inexact;  // So many elements of compact calls got the result of fp32 node sums.
  // Where the rows of the latest pieces arrive. There is one for each half of the scratch.
  struct Awaited {
    const char* rows;
    int64_t stride;
    uint32_t number;
    RowKind kind;
  } awaited[2];
  uint32_t troubled;  // Once this is set, the next two differ, or the second has given up.
  Signature mine;
  RowHeader theirs;
};

struct NetworkJob {
  enum class Stage : uint8_t { kScatter, kSum, kGather };
  Stage stage;
  // This has the sum, the number of blocks, and what a PeerSync needs for the ranks of the node.
  Job node;
  int rank;
  int position;  // Within the node.
  int turn;
  // The rank at position i is the leader for the turns from first_turns[i] up to the next.
  int first_turns[kMaxPeerRanks + 1];

  // The slice of a turn begins `first + turn * turn_step` bytes into the output. Its addends lie as
  // far into the input, plus `rank_step` times the owner's rank.
  int64_t first;
  int64_t turn_step;
  int64_t rank_step;

  RowLayout row;
  int64_t stride;  // Between rows.
  char* outgoing;  // Each client in turn has the rows of this node here.
  char* incoming;  // The rows of all nodes for this rank.
  int incoming_rows;
  int first_own_row;
  char* sums;  // Each client's, `sums_stride` apart. It is null unless the sums travel.
  int64_t sums_stride;

  Progress::Awaited* awaited;  // It is null unless this is the first piece of its messages.
  bool last;                   // No stage of this piece follows.
  bool strict;                 // An inexact element becomes NaN.
  NetworkState* state;
  Progress* progress;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_NETWORK_JOB_H_
