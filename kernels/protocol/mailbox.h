// What the one-shot and two-shot algorithms share: a block's mailboxes, and the first shot.
//
// A block takes one tile of each slice. A thread keeps the same places in that tile throughout, so
// the threads need no barrier. Calls, or rounds, alternate between two sets of mailboxes for
// addends. Two suffice: a block sends round r + 2 only after it got round r + 1 from every peer,
// which sent that after it had emptied round r. Sums need one set, as they answer their addends.

#ifndef TRUESUM_KERNELS_PROTOCOL_MAILBOX_H_
#define TRUESUM_KERNELS_PROTOCOL_MAILBOX_H_

#include "kernels/protocol/tile.h"

namespace truesum {

// What a peer gets in the first shot: this rank's whole input, or the peer's own slice of it.
// Slices that divide one output may differ in length.
enum class Spread { kBroadcast, kScatter, kDivide };

template <class Format, int kWidth, Fit kFit, Spread kSpread>
class Mailboxes {
 public:
  enum Phase { kAddends, kSums };

  // The order of the members lets the first addends and the counters load together. In one
  // shot the shares come while those are in flight.
  TRUESUM_INLINE Mailboxes(const Job& job, const Block& block, const Tile& tile)
      : job_(job),
        block_(block),
        first_vector_(static_cast<uint32_t>(tile.first_vector)),
        places_(tile.places),
        counter_(&ControlAt(job, 0)->counters.rounds[block.index]),
        state_(BeginCall(job)),
        round_(LoadRelaxed(counter_)),
        first_(LoadAddends(block.thread)),
        adder_(job, block),
        link_(job, block, state_, ControlAt(job, 0)) {
    if (!kDivided) FetchShares<Format, kWidth>(job);
  }

  // Calls work(place) for each of this thread's places in the block's tile.
  template <class Work>
  TRUESUM_INLINE void ForEachPlace(Work work) const {
    TRUESUM_NO_UNROLL
    for (uint32_t place = block_.thread; place < places_; place = After(place)) work(place);
  }

  // Stores vector_for(d) in the output's slices at the distances from kFirst up to kEnd.
  template <int kFirst, int kEnd, Fit kKnown = kFit, class VectorFor>
  TRUESUM_INLINE void Write(uint32_t place, VectorFor vector_for) const {
    if (!Receives<Format>(job_)) return;
    const void* own = job_.shares[0].output;
    // An odd count shifts the inputs of a reduce-scatter, but not its output.
    if constexpr (kKnown == Fit::kShifted && !kDivided) {
      if (IsAligned(own)) return Write<kFirst, kEnd, Fit::kAligned>(place, vector_for);
    }
    TRUESUM_UNROLL
    for (int d = kFirst; d < kEnd; ++d) {
      if (Present<Format, kWidth>(job_, d))
        Store(In<kKnown>(OutputAt<Format>(job_, d), d, place), vector_for(d), own);
    }
  }

  // Sends vector_for(d) to the rank at each distance d.
  template <class VectorFor>
  TRUESUM_INLINE void Send(Phase phase, uint32_t place, VectorFor vector_for) const {
    if (!link_.ok()) return;
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; ++d) {
      if (Present<Format, kWidth>(job_, d))
        StoreMail(Slot(d, phase, Ranks() - d, place), AsMail<Format>(job_, vector_for(d)));
    }
  }

  // The first shot sends all of this thread's addends to the peers that need them.
  TRUESUM_INLINE void SendAddends() {
    Addends addends = first_;
    TRUESUM_NO_UNROLL
    for (uint32_t place = block_.thread; place < places_; addends = LoadAddends(place)) {
      Send(kAddends, place, [&](int d) { return addends.of[kBroadcast ? 0 : d]; });
      place = After(place);
      if (place >= places_) break;
    }
    adder_.Post(job_, link_);
    link_.ExchangeSignatures();
  }

  // Takes the peers' mail for one place, and leaves their slots to be emptied. Returns false
  // instead if the rank gives up, or with kImpatient if the mail is late.
  template <bool kImpatient = false>
  TRUESUM_INLINE bool Receive(Phase phase, uint32_t place, Vector (&vectors)[kWidth]) {
    Vector* slots = Slot(0, phase, 0, place);
    link_.Receive<Format, kImpatient>(slots, vectors, [&] { return adder_.Poll(link_); });
    // Unaligned stores are slow in a diverged warp. But one shot waits at length only after a
    // handover, when the threads of a warp may be at different places.
    constexpr bool kRejoin = kFit != Fit::kAligned && (kImpatient || kDivided);
    if (kRejoin && (place | (kLockstepThreads - 1)) < places_) link_.SyncWarp();
    if (!link_.ok()) return false;
    // After a handover, other blocks' counterparts may not be running yet. A longer tile is still
    // too far from its end.
    if ((kImpatient || kDivided) &&
        (Format::kBrief || places_ <= static_cast<uint32_t>(block_.threads)))
      LetNextKernelStart(job_.releases_next_kernel);
    return true;
  }

  TRUESUM_INLINE void Empty(Phase phase, uint32_t place) const {
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; ++d) {
      if (Present<Format, kWidth>(job_, d)) StoreMail(Slot(0, phase, d, place), Repeat(kEmptyMail));
    }
  }

  // Sums the peers' addends with this rank's own, for this thread's places from `place` on, and
  // calls use(place, sum). Returns the first place that it left undone.
  template <bool kImpatient = false, class Use>
  TRUESUM_INLINE uint32_t Reduce(uint32_t place, Use use) {
    TRUESUM_NO_UNROLL
    for (; place < places_; place = After(place)) {
      Vector addends[kWidth];
      Read<0, 1>(place, addends);
      if (!Receive<kImpatient>(kAddends, place, addends)) break;
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if (!Present<Format, kWidth>(job_, d)) addends[d] = Repeat(IdentityWord<Format>(job_.type));
      }
      use(place, adder_.Sum(job_, addends, Ranks()));
      Empty(kAddends, place);
    }
    return place;
  }

  // Ends the round and returns true, unless one of the block's threads has given up.
  TRUESUM_INLINE bool Finish() {
    return adder_.Finish(job_, block_, link_.Finish(counter_, round_ + 1));
  }

  // If the rank has given up instead, the block's part of the output becomes NaN.
  TRUESUM_INLINE void FinishOrPoison() {
    if (!Finish()) PoisonOutput<Format>(job_, block_, 0, kDivided ? Ranks() : 1);
  }

 private:
  static constexpr bool kBroadcast = kSpread == Spread::kBroadcast;
  static constexpr bool kDivided = kSpread == Spread::kDivide;

  struct Addends {
    Vector of[kWidth];
  };

  TRUESUM_INLINE int Ranks() const { return RanksOf<Format, kWidth>(job_); }
  TRUESUM_INLINE uint32_t After(uint32_t place) const {
    return Format::kBrief ? UINT32_MAX : place + block_.threads;
  }

  template <Fit kKnown, class Element>
  TRUESUM_INLINE Cursor<Element> In(Element* slice, int distance, uint32_t place,
                                    bool wanted = true) const {
    const uint32_t first = (first_vector_ + place) * kPerVector<Element>;
    const auto left = static_cast<int32_t>(job_.shares[kDivided ? distance : 0].elements - first);
    return {slice + first, wanted ? (kKnown == Fit::kRagged ? left : kPerVector<Element>) : 0,
            kKnown, /*stays_cached=*/true};
  }

  // Loads vectors[d] for the distances from kFirst up to kEnd. An unaligned load reads the stand-in
  // for an absent rank, since that costs less than a check.
  template <int kFirst, int kEnd, Fit kKnown = kFit>
  TRUESUM_INLINE void Read(uint32_t place, Vector* vectors) const {
    if constexpr (kKnown == Fit::kRagged && kHasShiftedFit<Format>) {
      const uint32_t warp_end = (place | (kLockstepThreads - 1)) + 1;
      const bool warp_is_whole = first_vector_ + (warp_end < places_ ? warp_end : places_) <=
                                 static_cast<uint32_t>(job_.whole_vectors);
      if (warp_is_whole) return Read<kFirst, kEnd, Fit::kShifted>(place, vectors);
    }
    TRUESUM_UNROLL
    for (int d = kFirst; d < kEnd; ++d) {
      const bool wanted =
          kKnown != Fit::kAligned || (place < places_ && Present<Format, kWidth>(job_, d));
      vectors[d] = Fetch(In<kKnown>(InputAt<Format>(job_, d), d, place, wanted));
    }
  }

  TRUESUM_INLINE Addends LoadAddends(uint32_t place) const {
    Addends addends = {};
    if (kFit == Fit::kAligned || place < places_)
      Read<kBroadcast ? 0 : 1, kBroadcast ? 1 : kWidth>(place, addends.of);
    return addends;
  }

  // Returns the slot, in the scratch at distance `at`, for mail from that rank's distance `from`.
  TRUESUM_INLINE Vector* Slot(int at, Phase phase, int from, uint32_t place) const {
    const uint32_t set = block_.index * kMailSets + (phase == kSums ? 2 : round_ % 2);
    const uint32_t first = kMailOffset / sizeof(Vector) + set * Ranks() * job_.slot_vectors;
    return reinterpret_cast<Vector*>(job_.shares[at].scratch) +
           (first + place + from * job_.slot_vectors);
  }

  const Job& job_;
  const Block block_;
  const uint32_t first_vector_;
  const uint32_t places_;
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t round_;
  const Addends first_;
  Adder<Format, kWidth> adder_;
  Link link_;
};

// Returns work(mailboxes), compiled without the checks of bounds and alignment that the block's
// tile does not need. That matters because a short call spends most of its time fetching
// instructions.
template <class Format, int kWidth, Spread kSpread, class Work>
TRUESUM_INLINE auto WithMailboxes(const Job& job, Work work) {
  const Block block = Block::Mine();
  const Tile tile = MailTileOf(job, block);
  const auto whole_vectors = static_cast<uint32_t>(job.whole_vectors);
  const bool whole = static_cast<uint32_t>(tile.first_vector) + tile.places <= whole_vectors;
  if (Format::kTidy || __builtin_expect(whole && job.aligned, 1)) {
    return work(Mailboxes<Format, kWidth, Fit::kAligned, kSpread>(job, block, tile));
  }
  if constexpr (kHasShiftedFit<Format>) {
    // One shot runs the same code in all its blocks, or they would evict each other's.
    const bool shifted = kSpread == Spread::kDivide
                             ? whole
                             : whole_vectors == static_cast<uint32_t>(job.slice_vectors);
    if (shifted && tile.places % kLockstepThreads == 0) {
      return work(Mailboxes<Format, kWidth, Fit::kShifted, kSpread>(job, block, tile));
    }
  }
  return work(Mailboxes<Format, kWidth, kLoosestFit<Format>, kSpread>(job, block, tile));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_MAILBOX_H_
