// Makes rows of coded node sums.

#ifndef TRUESUM_KERNELS_NETWORK_CODED_ROWS_H_
#define TRUESUM_KERNELS_NETWORK_CODED_ROWS_H_

#include "kernels/network/encoder.h"
#include "kernels/network/overflow.h"
#include "kernels/network/share.h"

namespace truesum {

// The methods are those that Scatter asks for.
class CodedRows {
 public:
  TRUESUM_INLINE explicit CodedRows(const Share& share)
      : share_(share),
        job_(share.job()),
        scalars_(share) {}

  // A block takes the runs that its own items make up, since it has waited for no others.
  TRUESUM_INLINE void Make() const {
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers)
    TRUESUM_SHARED RunBuffer buffers[kLockstepThreads > 1 ? kBlockThreads / kWarpThreads : 1];
    const Block block = Block::Mine();
    const uint32_t runs_at_once = kBlockThreads / RunVectors(job_.row.element_bytes);
    for (uint32_t n = block.Warp();; n += block.Warps()) {
      const uint32_t run =
          (n / runs_at_once * block.blocks + block.index) * runs_at_once + n % runs_at_once;
      if (run >= share_.clients() * job_.row.runs()) return;
      Encode(run, &buffers[block.Warp()]);
    }
  }

  TRUESUM_INLINE float ScalarOfRow(int /*n*/) const { return scalars_.shared; }

  TRUESUM_INLINE void Finish(uint32_t number) const {
    const Block block = Block::Mine();
    NetworkState::Words* words = job_.state->coded_words;
    bool fit = true;
    for (uint32_t client = block.thread; client < share_.clients(); client += block.threads)
      fit &= LoadRelaxed(&words[client].overflow) == 0;
    if (!Block::Sync(fit)) SendOverflow(job_, number);
    Block::Sync(true);
    for (uint32_t client = block.thread; client < share_.clients(); client += block.threads)
      words[client] = {};
  }

 private:
  TRUESUM_INLINE void Encode(uint32_t run, RunBuffer* buffer) const {
    const uint32_t client = run / job_.row.runs();
    const uint32_t first = run * RunVectors(job_.row.element_bytes);
    const Cursor<> input = share_.Input(job_.position, first);
    const auto load = [share = share_, input, first](int member, uint32_t vector) {
      if (member != share.job().position) return share.Staged(member, first + vector);
      return Load(At(input.address, input.bytes_left, vector * kVectorBytes));
    };
    auto* index = reinterpret_cast<RunEntry*>(share_.Row(client) + sizeof(RowHeader));
    const auto reserve = [&](uint32_t words, uint32_t* place) {
      NetworkState::Words& used = job_.state->coded_words[client];
      *place = OnceForLanes([&] {
        const uint32_t at = AddToCount(&used.all, words);
        if (at + words <= job_.row.room_words()) return at;
        return AddToCount(&used.overflow, words) | RunEntry::kOverflows;
      });
      return RunAt(job_, index, client, *place);
    };
    const RunEntry entry =
        RunEncoder(job_.node.operation.type, share_.members(), scalars_, load).Write(buffer, reserve);
    if (Block::Mine().thread % kWarpThreads == 0) index[run % job_.row.runs()] = entry;
  }

  // Each leader begins after its own turn, so that they do not all call one owner at once.
  static TRUESUM_RARE void SendOverflow(const NetworkJob& job, uint32_t number) {
    const Overflow overflow(job, number);
    const uint32_t clients = ClientsOf(job, job.position);
    uint32_t most_words = 0;
    for (uint32_t n = 0; n < clients; ++n) {
      const uint32_t client = (job.turn + n) % clients;
      const NetworkState::Words& words = job.state->coded_words[client];
      const uint32_t all = LoadRelaxed(&words.all);
      most_words = all > most_words ? all : most_words;
      const int owner = job.state->owners[job.first_turns[job.position] + client];
      if (!overflow.Send(owner, client, LoadRelaxed(&words.overflow))) return;
    }
    const int64_t bits = int64_t{32} * (most_words + job.row.index_words());
    overflow.Flush(static_cast<int>(DivideUp(bits, job.row.elements())));
  }

  const Share& share_;
  const NetworkJob& job_;
  const NodeScalars scalars_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_CODED_ROWS_H_
