// The first stage of a sum across nodes. Each rank writes its addends to their leaders' staging
// memory, which has a part for each position in the node. Then it makes the rows of its own
// clients. With S bytes of input in a node of m ranks, a rank writes S(m-1)/m to its peers.

#ifndef TRUESUM_KERNELS_NETWORK_SCATTER_H_
#define TRUESUM_KERNELS_NETWORK_SCATTER_H_

#include "kernels/network/node.h"
#include "kernels/network/node_sum.h"

namespace truesum {

class Scatter {
 public:
  static TRUESUM_INLINE void Run(const NetworkJob& job) {
    Scatter scatter(job);
    if (ExchangeInNode(job, [&] { scatter.Push(); })) scatter.MakeRows();
    if (ArrivesLast(&job.state->blocks_arrived)) scatter.WriteHeaders();
  }

 private:
  TRUESUM_INLINE explicit Scatter(const NetworkJob& job)
      : job_(job), members_(job.node.ranks), items_(ItemsOf(job, job.position)) {}

  TRUESUM_INLINE Vector Input(int leader, uint32_t item) const {
    const int turn = job_.first_turns[leader] + static_cast<int>(item / job_.row.vectors);
    const char* part = job_.node.operands.input;
    if (job_.rank_step != 0) part += job_.state->owners[turn] * job_.rank_step;
    return Load(At(part, job_.node.operands.bytes, OffsetOf(job_, turn, item % job_.row.vectors)));
  }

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

  TRUESUM_INLINE void Push() const {
    for (int d = 0; d < members_ && job_.node.operation.scaled && Block::Mine().thread == 0; ++d) {
      const float scalar = WithFormat(job_.node.operation.type, [&](auto format) {
        return truesum::ScalarOf<decltype(format)>(job_.node.sum());
      });
      StoreRelaxed(ScalarsAt(d) + job_.position, uint64_t{BitsOfFloat(scalar)});
    }
    for (int d = 1; d < members_; ++d) {
      const int leader = PositionAt(job_, d);
      const uint32_t items = ItemsOf(job_, leader);
      Vector* part = job_.node.staging[d] + job_.position * items;
      CopyItems(
          items, [&](uint32_t item) { return Input(leader, item); },
          [&](uint32_t item, const Vector& v) { StoreAnyStaging(part + item, v); });
    }
  }

  TRUESUM_INLINE float ScalarOf(int member) const {
    if (!job_.node.operation.scaled) return 1;
    return FloatOfBits(static_cast<uint32_t>(LoadRelaxed(ScalarsAt(0) + member)));
  }

  TRUESUM_INLINE int RowsPerClient() const {
    return job_.row.kind == RowKind::kAddends ? members_ : 1;
  }

  // This rank is one of its own clients, and those rows need not travel.
  TRUESUM_INLINE char* Row(uint32_t client, int n) const {
    const bool own = job_.first_turns[job_.position] + static_cast<int>(client) == job_.turn;
    return own ? job_.incoming + (job_.first_own_row + n) * job_.stride
               : job_.outgoing + (client * RowsPerClient() + n) * job_.stride;
  }

  TRUESUM_INLINE void MakeRows() const {
    const uint32_t vectors = job_.row.vectors;
    if (job_.row.kind != RowKind::kAddends)
      return WithFormat(job_.node.operation.type,
                        [&](auto format) { AddUpRows<decltype(format)>(); });
    for (int member = 0; member < members_; ++member) {
      CopyItems(
          items_, [&](uint32_t item) { return Addend(member, item); },
          [&](uint32_t item, const Vector& v) {
            char* data = Row(item / vectors, member) + sizeof(RowHeader);
            StoreStaging(data + item % vectors * sizeof(Vector), v);
          });
    }
  }

  template <class Format>
  TRUESUM_INLINE void AddUpRows() const {
    constexpr int kAtOnce = kLockstepThreads > 1 ? 4 : 1;
    float scalars[kMaxPeerRanks];
    TRUESUM_NO_UNROLL
    for (int member = 0; member < kMaxPeerRanks; ++member)
      scalars[member] = member < members_ ? ScalarOf(member) : 1;
    ForEachItem(items_, [&](uint32_t item) {
      BoundedSum<Format> sum;
      for (int done = 0; done < members_; done += kAtOnce) {
        Vector addends[kAtOnce];
        TRUESUM_UNROLL
        for (int i = 0; i < kAtOnce; ++i)
          addends[i] = done + i < members_ ? Addend(done + i, item) : Repeat(Format::kIdentityWord);
        TRUESUM_UNROLL
        for (int i = 0; i < kAtOnce; ++i) sum.Add(addends[i], scalars[done + i]);
      }
      const uint32_t vector = item % job_.row.vectors;
      char* row = Row(item / job_.row.vectors, 0);
      auto* sums = reinterpret_cast<Vector*>(row + sizeof(RowHeader)) + vector * Format::kPerWord;
      TRUESUM_UNROLL
      for (int i = 0; i < Format::kPerWord; ++i) {
        const auto word = [&](int k) { return BitsOfFloat(sum.bounds[4 * i + k].upper); };
        StoreStaging(sums + i, {{word(0), word(1), word(2), word(3)}});
      }
      const uint32_t hard = HardElements(sum);
      if (job_.row.kind == RowKind::kCompact)
        row[job_.row.marks_offset() + vector] = static_cast<char>(hard);
      if (hard != 0) AmendHard<Format>(job_, item, hard, scalars, row, sums->words);
    });
  }

  // Gives each hard element an entry, or else its node sum.
  template <class Format>
  static TRUESUM_RARE void AmendHard(const NetworkJob& job, uint32_t item, uint32_t hard,
                                     const float* scalars, char* row, uint32_t* sums) {
    using Element = typename Format::Element;
    const Scatter scatter(job);
    Vector addends[kMaxPeerRanks];
    TRUESUM_NO_UNROLL
    for (int n = 0; n < job.row.entry_elements; ++n)
      addends[n] = n < scatter.members_ ? scatter.Addend(n, item) : Repeat(Format::kIdentityWord);
    TRUESUM_NO_UNROLL
    for (int i = 0; i < kPerVector<Element>; ++i) {
      if ((hard >> i & 1) == 0) continue;
      const Element* first = reinterpret_cast<const Element*>(addends) + i;
      const uint32_t number = job.row.kind == RowKind::kCompact
                                  ? AddToCount(&job.state->hard[item / job.row.vectors], 1)
                                  : UINT32_MAX;
      if (number >= job.row.room()) {
        sums[i] =
            BitsOfFloat(NodeSum<Format>(first, kPerVector<Element>, scatter.members_, {scalars}));
        continue;
      }
      sums[i] = kFirstEntry + number;
      Element* entry = reinterpret_cast<Element*>(row + job.row.entries_offset()) +
                       number * job.row.entry_elements;
      TRUESUM_NO_UNROLL
      for (int n = 0; n < job.row.entry_elements; ++n) entry[n] = first[n * kPerVector<Element>];
    }
  }

  // By now any block that has given up has said so, and all hard elements are counted.
  TRUESUM_INLINE void WriteHeaders() const {
    const Block block = Block::Mine();
    NetworkState& state = *job_.state;
    const bool failed = LoadRelaxed(&ControlAt(job_.node, 0)->failed) != 0;
    const uint32_t number = state.counts.scattered + 1;
    const uint32_t clients = ClientsOf(job_, job_.position);
    for (uint32_t client = block.thread; client < clients; client += block.threads) {
      const uint32_t hard = LoadRelaxed(&state.hard[client]);
      state.hard[client] = 0;
      for (int n = 0; n < RowsPerClient(); ++n) {
        *reinterpret_cast<RowHeader*>(Row(client, n)) = {
            job_.node.signature, failed ? 0 : number | kNumbered, job_.rank, ScalarOf(n), hard};
      }
    }
    Block::Sync(true);
    if (block.thread != 0) return;
    if (job_.awaited != nullptr)
      *job_.awaited = {job_.incoming, job_.stride, number, job_.row.kind};
    Count(job_, &Counts::scattered);
  }

  const NetworkJob& job_;
  const int members_;
  const uint32_t items_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_SCATTER_H_
