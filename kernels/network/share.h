// A leader's share of a piece: where its node's addends are, and where the rows of its clients go.

#ifndef TRUESUM_KERNELS_NETWORK_SHARE_H_
#define TRUESUM_KERNELS_NETWORK_SHARE_H_

#include "kernels/network/node.h"

namespace truesum {

class Share {
 public:
  TRUESUM_INLINE explicit Share(const NetworkJob& job)
      : job_(job), items_(ItemsOf(job, job.position)) {}

  TRUESUM_INLINE const NetworkJob& job() const { return job_; }
  TRUESUM_INLINE int members() const { return job_.node.ranks; }
  TRUESUM_INLINE uint32_t clients() const { return ClientsOf(job_, job_.position); }
  TRUESUM_INLINE uint32_t items() const { return items_; }

  // Returns where this rank's addends for a vector of a turn's slice lie in its input.
  TRUESUM_INLINE Cursor<> InputAt(int turn, uint32_t vector) const {
    const char* part = job_.node.operands.input;
    if (job_.rank_step != 0) part += job_.state->owners[turn] * job_.rank_step;
    return At(part, job_.node.operands.bytes, OffsetOf(job_, turn, vector));
  }
  TRUESUM_INLINE Vector Input(int leader, uint32_t item) const {
    const int turn = job_.first_turns[leader] + static_cast<int>(item / job_.row.vectors);
    return Load(InputAt(turn, item % job_.row.vectors));
  }

  // Another rank's addends are there once the node has exchanged them.
  TRUESUM_INLINE Vector Addend(int member, uint32_t item) const {
    if (member == job_.position) return Input(member, item);
    return LoadAnyStaging(job_.node.staging[0] + (member * items_ + item));
  }

  // Each block has a copy of the node's scalars, by position.
  TRUESUM_INLINE uint64_t* ScalarsAt(int distance) const {
    Control* control = distance == 0 ? reinterpret_cast<Control*>(job_.node.inbox)
                                     : ControlAt(job_.node, distance);
    return control->counters.scalars[Block::Mine().index][0];
  }
  TRUESUM_INLINE float ScalarOf(int member) const {
    if (!job_.node.operation.scaled) return 1;
    return FloatOfBits(static_cast<uint32_t>(LoadRelaxed(ScalarsAt(0) + member)));
  }

  TRUESUM_INLINE int RowsPerClient() const {
    return job_.row.kind == RowKind::kAddends ? members() : 1;
  }

  // This rank is one of its own clients, and those rows need not travel.
  TRUESUM_INLINE char* Row(uint32_t client, int n = 0) const {
    const bool own = job_.first_turns[job_.position] + static_cast<int>(client) == job_.turn;
    return own ? job_.incoming + (job_.first_own_row + n) * job_.stride
               : job_.outgoing + (client * RowsPerClient() + n) * job_.stride;
  }

 private:
  const NetworkJob& job_;
  const uint32_t items_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_SHARE_H_
