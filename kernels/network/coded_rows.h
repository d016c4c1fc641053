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
        addends_{job_.node.operation.type, share.members(), job_.position, share.items()} {
    if (job_.node.operation.scaled) addends_.SetScalars(share.ScalarsAt(0));
  }

  // A block takes the runs that its own items make up, since it has waited for no others.
  TRUESUM_INLINE void Make() const {
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers)
    TRUESUM_SHARED RunBuffer buffers[kLockstepThreads > 1 ? kBlockThreads / kWarpThreads : 1];
    const Block block = Block::Mine();
    const int shift = 5 - job_.row.element_bytes / 2;  // The block's next items are 2^shift runs.
    static_assert(RunVectors(1) << 5 == kBlockThreads);
    for (uint32_t n = block.Warp();; n += block.Warps()) {
      const uint32_t run = (((n >> shift) * (block.blocks - 1) + block.index) << shift) + n;
      if (run >= share_.clients() * job_.row.runs()) return;
      Encode(run, &buffers[block.Warp()]);
    }
  }

  TRUESUM_INLINE float ScalarOfRow(int /*n*/) const { return addends_.shared_scalar; }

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
    const uint32_t in_row = run - client * job_.row.runs();
    const uint32_t vectors = RunVectors(job_.row.element_bytes);
    const Cursor<> input = share_.InputAt(
        job_.first_turns[job_.position] + static_cast<int>(client), in_row * vectors);
    NodeAddends addends = addends_;
    addends.staged = job_.node.staging[0] + run * vectors;
    addends.input = input.address;
    addends.input_bytes = input.bytes_left;
    auto* index = reinterpret_cast<RunEntry*>(share_.Row(client) + sizeof(RowHeader));
    const bool first_lane = Block::Mine().thread % kWarpThreads == 0;
    NetworkState::Words& used = job_.state->coded_words[client];
    const auto reserve = [&](uint32_t words) {
      return [&, words, at = first_lane ? AddToCount(&used.all, words) : 0](uint32_t* place) {
        *place = OnceForLanes([&] {
          if (at + words <= job_.room_words) return at;
          return AddToCount(&used.overflow, words) | RunEntry::kOverflows;
        });
        return RunAt(job_, index, client, *place);
      };
    };
    const RunEntry entry = RunEncoder::Write(addends, job_.row.element_bytes, buffer, reserve);
    if (first_lane) index[in_row] = entry;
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
  NodeAddends addends_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_CODED_ROWS_H_
