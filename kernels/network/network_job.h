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

#include "kernels/network/code.h"
#include "kernels/protocol/job.h"

namespace truesum {

enum class RowKind : uint8_t {
  kAddends,   // A row holds one rank's elements as they are.
  kNodeSums,  // A row holds a node's sums in fp32.
  kCoded,     // A row holds a node's exact sums; see code.h.
};

constexpr uint32_t kNumbered = 1U << 31;

// Each row begins with this.
struct alignas(16) RowHeader {
  Signature signature;
  uint32_t number;  // The piece's, with kNumbered set. It is 0 if the leader has given up.
  int32_t leader;
  // In a row of addends, this is that of their rank. Coded sums also count so many times.
  float scalar;
  uint32_t overflow_words;
};

struct RowLayout {
  RowKind kind;
  int element_bytes;  // This is 1, 2 or 4.
  int bits;           // A coded row has so many for each element.
  uint32_t vectors;   // Of a slice. A coded one is whole runs.

  constexpr int64_t elements() const {
    return int64_t{vectors} * kVectorBytes >> element_bytes / 2;
  }
  constexpr int64_t data_bytes() const {
    if (kind == RowKind::kCoded) return elements() * bits / 8 + spare_bytes();
    return elements() * (kind == RowKind::kAddends ? element_bytes : 4);
  }
  constexpr int64_t bytes() const { return int64_t{sizeof(RowHeader)} + data_bytes(); }

  // The rest is for coded rows.
  constexpr uint32_t runs() const { return elements() / kRunElements; }
  constexpr uint32_t index_words() const { return runs() * sizeof(RunEntry) / 4; }
  // The sums of a short row vary more, so one of under 256 runs has up to 4 KiB to spare.
  constexpr uint32_t spare_bytes() const {
    return runs() < 256 ? std::min(128 + 192 * runs(), 16 * (256 - runs())) : 0;
  }
  constexpr uint32_t room_words() const { return data_bytes() / 4 - index_words(); }
  constexpr int64_t most_overflow_bytes(int members) const {
    return runs() * LongestRunBytes(element_bytes, members);
  }
};

// These count pieces.
struct Counts {
  uint32_t scattered;
  uint32_t summed;
  uint32_t ended;
};

// The start of the route's scratch.
struct alignas(128) NetworkState {
  Counts counts;
  uint32_t blocks_arrived;
  uint32_t troubled;
  // These go by client, and are 0 between kernels.
  struct Words {
    uint32_t all;
    uint32_t overflow;
  } coded_words[kMaxAddends];
  int32_t owners[kMaxAddends];      // The rank of each turn.
  char greetings[kMaxAddends + 1];  // Set-up sends the last of these, and receives the others.
  Control control;                  // For a rank that is alone in its node.
};

// Host memory, through which the kernels and the host tell each other how the calls are doing.
struct Progress {
  uint32_t stop;  // The host sets this before it aborts any transfer.
  Counts counts;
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

// Host memory, through which a kernel asks the host to carry overflow.
struct Mailbox {
  static constexpr uint32_t kMostBytes = 256 << 10;

  struct Request {
    enum class Kind : uint8_t {
      kSend,
      kFlush,  // The answer says that all that was sent has arrived.
      kFetch,
    } kind;
    Type type;
    int32_t peer;
    uint32_t number;  // The piece's.
    uint32_t offset;  // The bytes lie so far into the row's overflow.
    uint32_t bytes;
    int32_t needed_bits;  // In a flush, so many for each element would have held all rows.
  };

  uint32_t asked;  // This counts the requests, and the next those that have been carried out.
  uint32_t answered;
  Request request;
  Vector data[kMostBytes / kVectorBytes];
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
  uint32_t room_words;  // As `row` gives them.
  int64_t stride;       // Between rows.
  char* outgoing;       // Each client in turn has the rows of this node here.
  char* incoming;       // The rows of all nodes for this rank.
  int incoming_rows;
  int first_own_row;
  char* sums;  // Each client's, `sums_stride` apart. It is null unless the sums travel.
  int64_t sums_stride;
  char* overflow;  // During a kernel, that of each of its coded rows is here.
  int64_t overflow_stride;
  Mailbox* mailbox;

  Progress::Awaited* awaited;  // It is null unless this is the first piece of its messages.
  bool last;                   // No stage of this piece follows.
  NetworkState* state;
  Progress* progress;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_NETWORK_JOB_H_
