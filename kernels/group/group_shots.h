// A group's sums in one kernel, whatever their types, collectives and roots.
//
// Ranks may group the same sums differently, so each first posts a digest of its group. If all post
// the same, the sums run side by side as one round. But a peer may post another digest, or the
// signature of a lone call. Then every rank finds that, and one block runs the sums in turn,
// exactly as their own kernels would. Those also find any disagreement about a sum.

#ifndef TRUESUM_KERNELS_GROUP_GROUP_SHOTS_H_
#define TRUESUM_KERNELS_GROUP_GROUP_SHOTS_H_

#include "kernels/group/round.h"
#include "kernels/machine/lanes.h"

namespace truesum {

// This ends with a barrier.
TRUESUM_INLINE void CopyInBlock(const void* from, size_t bytes, void* to) {
  const Block block = Block::Mine();
  for (int i = block.thread; i < static_cast<int>(bytes / 8); i += block.threads)
    static_cast<uint64_t*>(to)[i] = static_cast<const uint64_t*>(from)[i];
  Block::Sync(true);
}

TRUESUM_INLINE Signature SignatureOf(const GroupJob& group, const GroupedSum& sum) {
  SignatureKind kind = KindOf(group.whole.signature);
  kind.collective = sum.collective;
  kind.op = sum.op;
  kind.type = sum.type;
  kind.skipped = sum.skipped;
  kind.place = sum.root;
  return MakeSignature(sum.count, kind);
}

// A barrier, between a fence that acquires and one that releases, takes the place of the kernels'
// boundaries.
template <int kWidth>
TRUESUM_INLINE void RunInTurn(const GroupJob& group) {
  using J = KernelJob<kGenericVariant, kWidth>;
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers)
  TRUESUM_SHARED Vector copy[DivideUp(sizeof(J), kVectorBytes)];
  CopyInBlock(&group.whole, sizeof(J), copy);
  J& job = *reinterpret_cast<J*>(copy);
  const Block mine = Block::Mine();
  TRUESUM_NO_UNROLL
  for (int n = 0; n < group.count; ++n) {
    const GroupedSum& sum = group.sums[n];
    if (mine.thread == 0) job.signature = SignatureOf(group, sum);
    Fence();
    Block::Sync(true);
    Fence();
    uint64_t state = BeginCall(job);
    const uint32_t vectors = Place<J>(job, sum, 0, /*alone=*/true).slice_vectors();
    const uint32_t tile = LamportTileFor(vectors, group.most_blocks, job.slot_vectors);
    TRUESUM_NO_UNROLL
    for (uint32_t first = 0; first < vectors; first += tile) {
      GroupRound round(job, mine.InPlaceOf(static_cast<int>(first / tile)), state,
                       vectors - first < tile ? vectors - first : tile, [&](uint32_t offset) {
                         return Place<J>(job, sum, first + offset, /*alone=*/true);
                       });
      round.SendAddends();
      round.sync().ExchangeSignatures();
      round.sync().Sync();
      if (!round.Finish(/*last=*/false)) state |= 1;
    }
    if (mine.thread == 0)
      StoreRelaxed(&ControlAt(job, 0)->calls, static_cast<uint32_t>(state >> 32) + 1);
  }
}

template <int kWidth>
TRUESUM_RARE void RunInTurnOutOfLine(const GroupJob& group) {
  RunInTurn<kWidth>(group);
}

template <class J>
class GroupShots {
 public:
  using Group = GroupJobOf<J>;

  static TRUESUM_INLINE void Run(const Group& group) {
    const J& job = group.whole;
    const Block block = Block::Mine();
    // Threads look up different sums, which parameters would serve one at a time.
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers)
    TRUESUM_SHARED GroupedSum sums[Group::kMostSums];
    CopyInBlock(group.sums, group.count * sizeof(GroupedSum), sums);
    job.FetchParameters();
    const uint64_t state = BeginCall(job);
    const uint32_t call = static_cast<uint32_t>(state >> 32) + 1;
    const Digest digest = {uint64_t{call} << 32 | group.digest >> 32,
                           uint64_t{call} << 32 | (group.digest & UINT32_MAX)};
    PostDigest(job, state, call, digest);

    // A short call spends its time on instructions, so a thread finds its first place only once.
    const Tile tile = LamportTileOf(job, block);
    const auto find = [&](uint32_t offset) {
      const uint32_t vector = static_cast<uint32_t>(tile.first_vector) + offset;
      int n = 0;
      TRUESUM_UNROLL
      for (int step = Group::kMostSums / 2; step > 0; step /= 2) {
        if (n + step < group.count && sums[n + step].first_vector <= vector) n += step;
      }
      return Place<J>(job, sums[n], vector - sums[n].first_vector, /*alone=*/false);
    };
    const auto thread = static_cast<uint32_t>(block.thread);
    const uint32_t first_offset = thread < tile.vectors ? thread : tile.vectors - 1;
    const Place<J> first = find(first_offset);
    first.PrefetchAddends();
    GroupRound round(job, block, state, tile.vectors, [&](uint32_t offset) {
      return offset == first_offset ? first : find(offset);
    });
    const bool together = AllPostTheSame(job, round.sync(), call, digest);
    // Until it arrives, a block may still read the call's number, and the peers' words.
    uint32_t* arrived = &ControlAt(job, 0)->blocks_arrived;
    if (__builtin_expect(!together, 0)) {
      const auto& all = reinterpret_cast<const GroupJob&>(group);
      // The widest sums lie on the stack, and two such frames would cost every thread of the GPU.
      if (ArrivesLast(arrived))
        J::kWidth > 8 ? RunInTurn<J::kWidth>(all) : RunInTurnOutOfLine<J::kWidth>(all);
      if (round.sync().ok()) return;
    } else if (block.thread == block.threads - 1 && CountArrival(arrived)) {
      EndCall(job, call);
    }
    round.SendAddends();
    round.Finish(/*last=*/true);
  }

 private:
  using Digest = uint64_t[2];

  // Each word carries the call's number, so it needs no ordering. Two slots suffice, as for
  // signatures.
  static TRUESUM_INLINE void PostDigest(const J& job, uint64_t state, uint32_t call,
                                        const Digest& mine) {
    const Block block = Block::Mine();
    const PeerSync sync(job, block, state, job.Inbox());
    sync.ForPeers(block.index == 0 ? block.threads - block.thread : kMaxPeerRanks, [&](int d) {
      StorePair(ControlAt(job, d)->digests[call % 2][Opposite(job, d)], mine[0], mine[1]);
    });
  }

  // A peer that has posted a digest posts a signature only if the groups differ.
  static TRUESUM_INLINE bool AllPostTheSame(const J& job, PeerSync& sync, uint32_t call,
                                            const Digest& mine) {
    bool same = true;
    sync.AwaitEachPeer(Block::Mine().threads - Block::Mine().thread, [&](int d) {
      uint64_t digest[2];
      uint64_t signature[2];
      LoadPair(job.Inbox()->digests[call % 2][d], digest);
      LoadPair(job.Inbox()->posted[call % 2][d].words, signature);
      if (digest[0] == mine[0] && digest[1] == mine[1]) return true;
      const bool differs = (digest[0] >> 32 == call && digest[1] >> 32 == call) ||
                           signature[0] >> kSignatureBits == (call & UINT16_MAX);
      same &= !differs;
      return differs;
    });
    if (Block::Sync(same && sync.ok())) return true;
    sync.Sync();
    return false;
  }

  // A signature holds only 16 bits of the call's number, so its slot must not grow stale.
  static TRUESUM_INLINE void EndCall(const J& job, uint32_t call) {
    const uint64_t stamp = uint64_t{call} << kSignatureBits;
    job.ForEachPeer(
        [&](int d) { StorePair(job.Inbox()->posted[call % 2][d].words, stamp, stamp); });
    StoreRelaxed(&ControlAt(job, 0)->calls, call);
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_GROUP_GROUP_SHOTS_H_
