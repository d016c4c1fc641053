// One shot and two shots on boards, which lie in host memory. Every access crosses the bus, and a
// read takes microseconds. So a rank writes each value once, to its own board, and its peers only
// read it there. In a set, slot d has the addends for the rank at distance d, and slot 0 has what
// all peers read: the input of a one-shot all-reduce, or the sums of the second shot.
//
// The writer also empties its own mail. In round r a block knows that its peers have ended round
// r - 2, as it has had their mail of round r - 1, and so it empties that round's set. A peer must
// not look there again before a fence has made that visible. Fences are slow, so only every fourth
// round has one, and rounds take turns among eight sets. A peer has then had mail from after the
// fence.
//
// With S bytes of input on n ranks, a rank writes S twice over, or S(n-1)/n in a reduce-scatter.
// It reads (n-1)S in one shot, 2S(n-1)/n in two, and S(n-1)/n in a reduce-scatter.

#ifndef TRUESUM_KERNELS_ALGORITHMS_BOARD_H_
#define TRUESUM_KERNELS_ALGORITHMS_BOARD_H_

#include "kernels/protocol/tile.h"

namespace truesum {

template <class Format, int kWidth>
class Board {
 public:
  static TRUESUM_INLINE void Run(const Job& job) { Board(job).Shoot(); }

 private:
  // What a round has filled in its set: so many places, of the slots that these bits stand for.
  static constexpr uint32_t kSlotForAll = 1, kSlotsOfPeers = 2, kPlace = 4;

  TRUESUM_INLINE explicit Board(const Job& job)
      : job_(job),
        block_(Block::Mine()),
        workers_(block_.Workers().Workers()),
        tile_(MailTileOf(job, block_)),
        two_shots_(job.kernel == Kernel::kTwoShot),
        broadcast_(job.shape().gathers() && !two_shots_),
        counter_(&ControlAt(job, 0)->counters.rounds[block_.index]),
        state_(BeginCall(job)),
        round_(LoadRelaxed(counter_)),
        adder_(job, block_),
        link_(job, block_, state_, InboxOf<Format>(job)) {}

  TRUESUM_INLINE void Shoot() {
    link_.PostSignature();
    adder_.Post(job_, link_);
    ForEachPlace([&](uint32_t place) { PostAddends(place); });
    const Block sweepers = block_.Workers().LastWarp();
    if (sweepers.HasThisThread() && link_.ok()) EmptyOldMail(sweepers);
    link_.CompareSignatures();
    adder_.Await(job_, link_);
    ForEachPlace([&](uint32_t place) { Reduce(place); });
    if (two_shots_) ForEachPlace([&](uint32_t place) { Gather(place); });
    adder_.Finish(job_, block_, link_.Finish(counter_, round_ + 1));
  }

  // Warps go through the tile whole, so the last one may have places past its end.
  template <class Work>
  TRUESUM_INLINE void ForEachPlace(Work work) const {
    if (!workers_.HasThisThread()) return;
    const uint32_t lane = workers_.thread % kLockstepThreads;
    for (uint32_t base = workers_.thread - lane; base < tile_.places; base += workers_.threads)
      work(base + lane);
  }

  TRUESUM_INLINE void Post(int slot, uint32_t place, const Vector& v) const {
    if (link_.ok()) StoreMail(Slot(0, round_, slot, place), AsMail<Format>(job_, v));
  }

  TRUESUM_INLINE void PostAddends(uint32_t place) const {
    if (place >= tile_.places) return;
    if (broadcast_) return Post(0, place, Input(0, place));
    Vector addends[kWidth];
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; ++d) addends[d] = Input(d, place);
    ForEachPeer([&](int d) { Post(d, place, addends[d]); });
  }

  TRUESUM_INLINE void EmptyOldMail(const Block& sweepers) const {
    uint32_t* filled = ControlAt(job_, 0)->on_board[block_.index];
    const uint32_t old = LoadRelaxed(filled + (round_ - 2) % kBoardSets);
    const int end = (old & kSlotsOfPeers) != 0 ? job_.ranks : 1;
    for (int slot = (old & kSlotForAll) != 0 ? 0 : 1; slot < end; ++slot) {
      for (uint32_t place = sweepers.thread; place < old / kPlace; place += sweepers.threads)
        StoreMail(Slot(0, round_ - 2, slot, place), Repeat(kEmptyMail));
    }
    const uint32_t slots =
        (job_.shape().gathers() ? kSlotForAll : 0) | (broadcast_ ? 0 : kSlotsOfPeers);
    if (sweepers.thread == 0)
      StoreRelaxed(filled + round_ % kBoardSets, tile_.places * kPlace | slots);
    if (round_ % (kBoardSets / 2) == 0) Fence();
  }

  TRUESUM_INLINE void Reduce(uint32_t place) {
    Vector addends[kWidth];
    Fill(addends, IdentityWord<Format>(job_.type));
    addends[0] = Input(0, place);
    Read(/*for_all=*/broadcast_, place, addends);
    const Vector sum = adder_.Sum(job_, addends, job_.ranks);
    if (two_shots_ && place < tile_.places) Post(0, place, sum);
    Write(0, place, sum);
  }

  TRUESUM_INLINE void Gather(uint32_t place) {
    Vector sums[kWidth] = {};
    Read(/*for_all=*/true, place, sums);
    ForEachPeer([&](int d) { Write(d, place, sums[d]); });
  }

  // If the rank gives up, the mail is NaN.
  TRUESUM_INLINE void Read(bool for_all, uint32_t place, Vector (&vectors)[kWidth]) {
    link_.ReadBoards([&](int d) { return Slot(d, round_, for_all ? 0 : Opposite(job_, d), place); },
                     place < tile_.places, vectors);
    if (!link_.ok()) ForEachPeer([&](int d) { vectors[d] = Repeat(NanWord<Format>(job_.type)); });
  }

  template <class Work>
  TRUESUM_INLINE void ForEachPeer(Work work) const {
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; ++d) {
      if (Present<Format, kWidth>(job_, d)) work(d);
    }
  }

  template <class Element>
  TRUESUM_INLINE Cursor<Element> In(Element* slice, int distance, uint32_t place) const {
    return At(slice, job_.shares[distance].elements, tile_.first_vector + place,
              place < tile_.places);
  }
  TRUESUM_INLINE Vector Input(int distance, uint32_t place) const {
    return Fetch(In(InputAt<Format>(job_, distance), distance, place));
  }
  TRUESUM_INLINE void Write(int distance, uint32_t place, const Vector& v) const {
    if (Receives<Format>(job_))
      Store(In(OutputAt<Format>(job_, distance), distance, place), v, job_.shares[0].output);
  }

  // Returns a place on the board of the rank at distance `at`.
  TRUESUM_INLINE Vector* Slot(int at, uint32_t round, int slot, uint32_t place) const {
    const uint32_t set = block_.index * kBoardSets + round % kBoardSets;
    char* board = at == 0 ? job_.inbox : job_.shares[at].scratch;
    return reinterpret_cast<Vector*>(board + kMailOffset) +
           ((set * job_.ranks + slot) * job_.slot_vectors + place);
  }

  const Job& job_;
  const Block block_;
  const Block workers_;  // Of the other two warps, one empties mail and one compares signatures.
  const Tile tile_;
  const bool two_shots_;
  const bool broadcast_;
  uint32_t* const counter_;
  const uint64_t state_;
  const uint32_t round_;
  Adder<Format, kWidth> adder_;
  Link link_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_BOARD_H_
