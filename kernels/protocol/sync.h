// The synchronisation between ranks: Lamport buffers, flags, scalars, the comparison of signatures,
// and giving up. No wait is endless, since each looks at the status page about once a millisecond.

#ifndef TRUESUM_KERNELS_PROTOCOL_SYNC_H_
#define TRUESUM_KERNELS_PROTOCOL_SYNC_H_

#include "kernels/machine/machine.h"
#include "kernels/protocol/job.h"

namespace truesum {

TRUESUM_INLINE Control* ControlAt(const Job& job, int distance) {
  return reinterpret_cast<Control*>(job.slices[distance].scratch);
}

// Returns this rank's distance as seen from the rank at `distance`.
TRUESUM_INLINE int Opposite(const Job& job, int distance) { return job.ranks - distance; }

// The difference is signed, since steps wrap around and a peer may be ahead.
TRUESUM_INLINE bool HasReached(uint32_t flag, uint32_t step) {
  return static_cast<int32_t>(flag - step) >= 0;
}

// A vector has come once this is below kSentinel.
TRUESUM_INLINE uint32_t GreatestWord(const Vector& v, uint32_t least = 0) {
  static_assert(kSentinel == UINT32_MAX);
  const auto greater = [](uint32_t a, uint32_t b) { return a > b ? a : b; };
  return greater(greater(greater(greater(least, v.words[0]), v.words[1]), v.words[2]), v.words[3]);
}

// Tells the host which distances are `missing`, and returns whether to keep waiting.
TRUESUM_RARE bool ReportWait(const Job& job, uint32_t missing) {
  Control* control = ControlAt(job, 0);
  if (LoadRelaxed(&control->failed) != 0 || LoadRelaxed(&job.status_page->stop) != 0) {
    StoreRelaxed(&control->failed, uint32_t{1});
    return false;
  }
  const uint32_t call = LoadRelaxed(&control->calls) | 0x80000000U;
  for (int distance = 1; distance < job.ranks; ++distance) {
    if ((missing >> distance & 1) != 0) StoreRelaxed(&job.status_page->waiting[distance], call);
  }
  return true;
}

// Does the same for `others`, and for the peers with an empty one among their `each` slots. Those
// lie `stride` apart, from slots[d * job.slot_vectors] on.
TRUESUM_RARE bool ReportMissingData(const Job& job, const Vector* slots, int each, uint32_t stride,
                                    uint32_t others) {
  for (int d = 1; d < job.ranks; ++d) {
    for (int k = 0; k < each; ++k) {
      if (GreatestWord(LoadLamport(slots + d * job.slot_vectors + k * stride)) == kSentinel)
        others |= 1U << d;
    }
  }
  return ReportWait(job, others);
}

TRUESUM_RARE void ReportMismatch(const Job& job, int distance, Signature theirs) {
  for (int i = 0; i < 2; ++i) {
    StoreRelaxed(&job.status_page->mine[distance].words[i], job.signature.words[i]);
    StoreRelaxed(&job.status_page->theirs[distance].words[i], theirs.words[i]);
  }
  // This publishes both signatures, and pairs with the host's acquire of `mismatched`.
  StoreRelease(&job.status_page->mismatched[distance], uint32_t{1});
  StoreRelaxed(&ControlAt(job, 0)->failed, uint32_t{1});
}

// Every algorithm calls this before it touches any memory, but as late as it can, since all that
// comes before overlaps with the stream's previous kernel. It returns Control::failed and
// Control::calls for a PeerSync, in one load that is in flight together with the caller's first
// ones.
TRUESUM_INLINE uint64_t BeginCall(const Job& job) {
  AwaitEarlierKernels();
  return LoadRelaxed(reinterpret_cast<const uint64_t*>(&ControlAt(job, 0)->failed));
}

// This holds one thread's dealings with the other ranks during one call. Once ok() is false it
// stays so, and nothing waits any more.
class PeerSync {
 public:
  TRUESUM_INLINE PeerSync(const Job& job, const Block& block, uint64_t state, Control* inbox)
      : job_(job),
        block_(block),
        inbox_(inbox),
        call_((state >> 32) + 1),
        ok_(static_cast<uint32_t>(state) == 0) {}

  TRUESUM_INLINE bool ok() const { return ok_; }

  // A barrier in the block. Returns ok(), which is then the same in all its threads.
  TRUESUM_INLINE bool Sync() { return ok_ = Block::Sync(ok_); }

  // The signature travels beside the data, so it adds no latency. Pairs with CompareSignatures.
  TRUESUM_INLINE void PostSignature() const {
    ForPeers(FirstToCompare(), [&](int d) {
      Signature* slot = &ControlAt(job_, d)->posted[call_ % 2][Opposite(job_, d)];
      StorePair(slot->words, Stamped(0), Stamped(1));
    });
  }

  // This must precede every other wait, since ranks that disagree may wait for each other in vain.
  // Each word carries the call's number, so it needs no ordering. Two slots suffice, because no
  // rank ends a call before all have begun it.
  TRUESUM_INLINE void CompareSignatures() {
    ForPeers(FirstToCompare(), [&](int d) {
      const Signature* slot = &inbox_->posted[call_ % 2][d];
      Signature theirs;
      uint64_t difference = 0;
      do {
        LoadPair(slot->words, theirs.words);
        difference = (theirs.words[0] ^ Stamped(0)) | (theirs.words[1] ^ Stamped(1));
      } while (difference >> kSignatureBits != 0 && KeepWaiting(1U << d));
      if (ok_ && difference != 0) {
        ReportMismatch(job_, d, theirs);
        ok_ = false;
      }
    });
  }

  // Does both, behind one branch for the many threads that take no part.
  TRUESUM_INLINE void ExchangeSignatures() {
    if (FirstToCompare() >= job_.ranks) return;
    PostSignature();
    CompareSignatures();
  }

  // Returns Sync(), and if that holds stores the block's counter and the call's number for the next
  // call. After the barrier, every thread has read the old values.
  TRUESUM_INLINE bool Finish(uint32_t* counter, uint32_t value) {
    if (Sync() && block_.thread == block_.threads - 1) {
      StoreRelaxed(counter, value);
      if (block_.index == 0) StoreRelaxed(&ControlAt(job_, 0)->calls, call_);
    }
    return ok_;
  }

  // Waits for every peer's slots[d * job.slot_vectors], and loads it into vectors[d]. With
  // kImpatient it soon gives up, and then neither tells the host nor fails the rank. It also waits
  // until poll() returns no distance. Pairs with a StoreLamport. An absent rank gets the first
  // peer's vector, since a load behind a branch would wait for those before it.
  // Where a rank has J::kEach addends, `stride` apart, they go to vectors[d * J::kEach + k].
  template <bool kImpatient, class J, int kCount, class Poll>
  TRUESUM_INLINE void Receive(const J& job, const Vector* slots, Vector (&vectors)[kCount],
                              Poll poll, uint32_t stride = 0) {
    constexpr int kEach = J::kEach;
    while (ok_) {
      vectors[kEach] = LoadLamport(slots + job_.slot_vectors);  // Or else clang merges the loops.
      TRUESUM_UNROLL
      for (int n = kEach + 1; n < kCount; ++n) {
        const int d = job.Present(n / kEach) ? n / kEach : 1;
        vectors[n] = LoadLamport(slots + (d * job_.slot_vectors + n % kEach * stride));
      }
      const uint32_t others = poll();
      uint32_t greatest = 0;
      TRUESUM_UNROLL
      for (int n = kEach; n < kCount; ++n) greatest = GreatestWord(vectors[n], greatest);
      if (greatest != kSentinel && others == 0) return;
      Pause(++spins_);
      if (kImpatient) {
        ok_ = spins_ < kSpinsBeforeHandover;
      } else if (spins_ % kSpinsPerReport == 0) {
        ok_ = ReportMissingData(job_, slots, kEach, stride, others);
      }
    }
  }

  // Does the same for the peers' buffers in host memory, at slot_of(d), if this thread `wants` any.
  // A whole warp calls it. Polls cross the bus, so soon only the first thread that lacks data makes
  // them.
  template <int kWidth, class SlotOf>
  TRUESUM_INLINE void ReceiveFromHost(SlotOf slot_of, bool wants, Vector (&vectors)[kWidth]) {
    constexpr uint32_t kPollsByAll = 4;
    SyncWarp();
    uint32_t missing = ok_ && wants ? (1U << job_.ranks) - 2 : 0;
    int first = -1;
    for (uint32_t polls = 0;; ++polls) {
      const uint32_t polled = polls < kPollsByAll || first == block_.thread ? missing : 0;
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if ((polled >> d & 1) != 0) vectors[d] = LoadLamport(slot_of(d));
      }
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if ((polled >> d & 1) != 0 && GreatestWord(vectors[d]) != kSentinel) missing ^= 1U << d;
      }
      const int next = block_.FirstInWarp(missing != 0);
      if (next < 0) return;
      if (next != first && polls >= kPollsByAll) polls = kPollsByAll - 2;  // All poll once more.
      first = next;
      Rest(polls);
      KeepWaiting(missing & polled);
      SyncWarp();
      if (!ok_) return;
    }
  }

  // Posts this rank's scalar for the block's n-th scaled call. The word carries n, so it needs no
  // ordering. Two slots suffice: a block ends no scaled call before it has every peer's scalar,
  // which that peer posts only after it has ended the one before. Pairs with PollScalars(n).
  TRUESUM_INLINE void PostScalar(uint32_t n, uint32_t bits) const {
    ForPeers(FirstToSignal(), [&](int d) {
      StoreAfterEarlierCalls(Scalars(d, n) + Opposite(job_, d), uint64_t{n} << 32 | bits);
    });
  }

  // Copies the peers' scalars from host memory to where PollScalars looks, so that one thread polls
  // the bus for each.
  TRUESUM_INLINE void RelayScalars(uint32_t n) {
    if (inbox_ == ControlAt(job_, 0)) return;
    AwaitEachPeer(FirstToSignal(), [&](int d) {
      const uint64_t word = LoadRelaxed(inbox_->counters.scalars[block_.index][n % 2] + d);
      StoreRelaxed(Scalars(0, n) + d, word);
      return word >> 32 == n;
    });
  }

  // Calls take(d, bits) for each of the `missing` scalars that has come, and returns the others.
  template <int kWidth, class Take>
  TRUESUM_INLINE uint32_t PollScalars(uint32_t n, uint32_t missing, Take take) const {
    uint64_t words[kWidth];
    TRUESUM_UNROLL
    for (int d = 0; d < kWidth; d += 2) LoadPair(Scalars(0, n) + d, words + d);
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; ++d) {
      if ((missing >> d & 1) == 0 || words[d] >> 32 != n) continue;
      take(d, static_cast<uint32_t>(words[d]));
      missing ^= 1U << d;
    }
    return missing;
  }

  // Waits for one slot of a Lamport buffer, which the rank at distance from() fills.
  template <class From>
  TRUESUM_INLINE void ReceiveOne(const Vector* slot, Vector* vector, From from) {
    while (ok_ && GreatestWord(*vector = LoadLamport(slot)) == kSentinel) {
      Pause(++spins_);
      if (spins_ % kSpinsPerReport == 0) ok_ = ReportWait(job_, 1U << from());
    }
  }

  // Waits until poll() returns no distance.
  template <class Poll>
  TRUESUM_INLINE void AwaitAll(Poll poll) {
    for (uint32_t missing = ok_ ? poll() : 0; missing != 0 && KeepWaiting(missing);)
      missing = poll();
  }

  // Like Sync, but for a whole warp.
  TRUESUM_INLINE void SyncWarp() { ok_ = Block::AllInWarp(ok_); }

  // Publishes all that the block wrote before its last Sync, and says that it is done with all it
  // read. The barrier extends one thread's release to the whole block. Pairs with AwaitFlags(step).
  TRUESUM_INLINE void RaiseFlags(uint32_t step) const {
    ForPeers(FirstToSignal(), [&](int d) { StoreRelease(FlagAt(d), step); });
  }

  // After the block's next Sync, all its threads may use what the peers published.
  TRUESUM_INLINE void AwaitFlags(uint32_t step) {
    const uint32_t* flags = inbox_->counters.flags[block_.index];
    AwaitEachPeer(FirstToSignal(), [&](int d) { return HasReached(LoadAcquire(flags + d), step); });
  }

  // Calls work(d) for this thread's distances: on a GPU just `first`, and on the host all from it.
  template <class Work>
  TRUESUM_INLINE void ForPeers(int first, Work work) const {
    static_assert(kMaxPeerRanks <= kWarpThreads);
    for (int d = first; d < job_.ranks && ok_; ++d) {
      work(d);
      if (kLockstepThreads > 1) break;
    }
  }

  template <class Arrived>
  TRUESUM_INLINE void AwaitEachPeer(int first, Arrived arrived) {
    ForPeers(first, [&](int d) {
      while (!arrived(d) && KeepWaiting(1U << d)) continue;
    });
  }

  // Waits until one look finds that holds(d) for every peer. A whole warp calls it.
  template <class Holds>
  TRUESUM_INLINE void AwaitAllAtOnce(int first, Holds holds) {
    do {
      uint32_t missing = 0;
      ForPeers(first, [&](int d) { missing |= holds(d) ? 0 : 1U << d; });
      if (Block::AllInWarp(missing == 0)) return;
      if (missing != 0) KeepWaiting(missing);
      SyncWarp();
    } while (ok_);
  }

 private:
  // Flags fall to a block's last threads, which have the least other work, and signatures to those
  // of the first block. These return the first distance that this thread deals with.
  TRUESUM_INLINE int FirstToSignal() const { return block_.threads - block_.thread; }
  TRUESUM_INLINE int FirstToCompare() const {
    return block_.index == 0 ? FirstToSignal() : kMaxPeerRanks;
  }

  TRUESUM_INLINE uint32_t* FlagAt(int distance) const {
    return &ControlAt(job_, distance)->counters.flags[block_.index][Opposite(job_, distance)];
  }

  TRUESUM_INLINE uint64_t* Scalars(int distance, uint32_t n) const {
    return ControlAt(job_, distance)->counters.scalars[block_.index][n % 2];
  }

  TRUESUM_INLINE uint64_t Stamped(int word) const {
    return job_.signature.words[word] | uint64_t{call_} << kSignatureBits;
  }

  TRUESUM_INLINE bool KeepWaiting(uint32_t missing) {
    Pause(++spins_);
    if (spins_ % kSpinsPerReport == 0) ok_ = ReportWait(job_, missing);
    return ok_;
  }

  const Job& job_;
  const Block block_;
  Control* const inbox_;
  const uint32_t call_;
  bool ok_;
  uint32_t spins_ = 0;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_SYNC_H_
