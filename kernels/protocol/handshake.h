// How a direct call opens and closes. An exchange within a node opens in the same way. A block's
// first warp does it, with a thread for each peer.
//
// Each peer keeps two words for this block. The opening says "my buffers are ready for this call".
// The flag, which the pipeline uses too, says "I am done with yours". A rank that gives up between
// the two no longer keeps its buffers for its peers, and withdraws its opening.

#ifndef TRUESUM_KERNELS_PROTOCOL_HANDSHAKE_H_
#define TRUESUM_KERNELS_PROTOCOL_HANDSHAKE_H_

#include "kernels/protocol/sync.h"

namespace truesum {

class Handshake {
 public:
  // This touches no memory, and so can come before BeginCall.
  TRUESUM_INLINE Handshake(const Job& job, const Block& block, Control* inbox)
      : job_(job),
        block_(block),
        inbox_(inbox),
        digest_(ComputedNow(DigestOf(job.signature))),
        first_words_(WordsOf(First() < job.ranks ? First() : 0)) {}

  // Waits until every peer has opened the same call, and none has withdrawn. So no block touches a
  // peer's buffers when the ranks disagree, or when that peer has given up waiting for a third.
  TRUESUM_INLINE void Open(PeerSync& sync, uint32_t step) {
    step_ = step;
    opened_ = sync.ok();
    sync.ForPeers(First(), [&](int d) { StoreAfterEarlierCalls(At(d).my_opening, Opening()); });
    sync.ExchangeSignatures();
    if (!Talks()) return;
    sync.AwaitAllAtOnce(First(), [&](int d) { return LoadAcquire(At(d).opening) == Opening(); });
  }

  // Waits until every peer is done with this rank's buffers. If one has withdrawn, what the block
  // read may be wrong, and it waits as for any lost rank until the host stops it. A block that
  // `wrote` to its peers vouches for that with its flags, so it looks first, and needs a fence.
  TRUESUM_INLINE void Close(PeerSync& sync, bool wrote) const {
    sync.Sync();
    if (!Talks()) return;
    const auto stands = [&](int d) { return LoadAfterOwnReads(At(d).opening) != Withdrawal(); };
    if (wrote) {
      sync.AwaitAllAtOnce(First(), [&](int d) {
        const bool stood = stands(d);
        ReleaseFence();
        return stood;
      });
    }
    sync.ForPeers(First(), [&](int d) { StoreAfterFenceOrReads(At(d).my_flag, next_step()); });
    sync.AwaitEachPeer(First(), [&](int d) {
      const bool stood = wrote || stands(d);
      return HasReached(LoadAcquire(At(d).flag), next_step()) && stood;
    });
  }

  // A rank that gives up calls this before anything can overwrite its buffers. The word names the
  // step, because a peer may still be closing the call before. A rank that has failed opens no
  // further call, so the word stays.
  TRUESUM_INLINE void Withdraw(PeerSync& sync) const {
    for (int d = First(); opened_ && d < job_.ranks; d += block_.threads) {
      StoreRelaxed(At(d).my_opening, Withdrawal());
      Fence();
    }
    sync.Sync();
  }

  TRUESUM_INLINE uint32_t next_step() const { return step_ + 2; }

 private:
  // The first two lie in the peer's scratch, and the others in this rank's inbox.
  struct Words {
    uint64_t* my_opening;
    uint32_t* my_flag;
    const uint64_t* opening;
    const uint32_t* flag;
  };

  static TRUESUM_INLINE uint32_t DigestOf(const Signature& signature) {
    constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
    return (signature.words[0] * kMixer + signature.words[1]) * kMixer >> 32;
  }

  TRUESUM_INLINE Words WordsOf(int distance) const {
    Control::Counters& mine = inbox_->counters;
    Control::Counters& theirs = ControlAt(job_, distance)->counters;
    const int me = Opposite(job_, distance);
    return {ComputedNow(theirs.openings[block_.index] + me),
            ComputedNow(theirs.flags[block_.index] + me),
            ComputedNow(mine.openings[block_.index] + distance),
            ComputedNow(mine.flags[block_.index] + distance)};
  }

  TRUESUM_INLINE bool Talks() const { return block_.thread < kLockstepThreads; }

  // On a GPU, a thread's first distance is its only one.
  TRUESUM_INLINE int First() const { return block_.thread + 1; }
  TRUESUM_INLINE Words At(int distance) const {
    return kLockstepThreads > 1 ? first_words_ : WordsOf(distance);
  }

  TRUESUM_INLINE uint64_t Opening() const { return uint64_t{digest_} << 32 | (step_ + 1); }
  TRUESUM_INLINE uint64_t Withdrawal() const { return uint64_t{~digest_} << 32 | (step_ + 1); }

  const Job& job_;
  const Block block_;
  Control* const inbox_;
  const uint32_t digest_;
  const Words first_words_;
  uint32_t step_ = 0;
  bool opened_ = false;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_HANDSHAKE_H_
