// One block's round of a group: it takes a tile of places through the Lamport buffers, in one shot
// or two each. The slots and their order are those of lamport.h, or in host memory of host_slots.h.

#ifndef TRUESUM_KERNELS_GROUP_ROUND_H_
#define TRUESUM_KERNELS_GROUP_ROUND_H_

#include "kernels/group/place.h"
#include "kernels/protocol/host_slots.h"
#include "kernels/protocol/lamport.h"

namespace truesum {

// place_of(offset) gives the tile's places.
template <class J, class PlaceOf>
class GroupRound {
 public:
  TRUESUM_INLINE GroupRound(const J& job, const Block& block, uint64_t state, uint32_t vectors,
                            PlaceOf place_of)
      : job_(job),
        block_(block),
        vectors_(vectors),
        place_of_(place_of),
        counter_(&ControlAt(job, 0)->counters.rounds[block.index]),
        round_(LoadRelaxed(counter_)),
        reducer_(job, block),
        sync_(job, block, state, job.Inbox()) {}

  TRUESUM_INLINE PeerSync& sync() { return sync_; }

  TRUESUM_INLINE void SendAddends() {
    if (!sync_.ok()) return;
    reducer_.Post(sync_);
    ForEachPlace([&](const Place<J>& place, uint32_t offset) {
      Vector addends[kWidth] = {};
      if (offset >= vectors_) return;
      place.LoadAddends(addends);
      if (place.broadcasts()) return SendToAll(place, round_ % 2, offset, addends[1]);
      job_.ForEachPeer([&](int d) {
        StoreLamport(
            job_.InHostMemory() ? OnHost().At(0, d, offset) : PeerSlot(d, round_ % 2, offset),
            reducer_.WithoutSentinel(addends[d], place.type()));
      });
    });
    if (job_.InHostMemory() && block_.LastWarp().HasThisThread())
      OnHost().EmptyOldSet(block_.LastWarp(), vectors_, /*for_all=*/true, /*of_peers=*/true);
  }

  // Returns false if the rank gives up, and then the tile's sums are NaN. If `last`, the stream's
  // next kernel may start before the end.
  TRUESUM_INLINE bool Finish(bool last) {
    reducer_.Await(sync_);
    bool gathers = false;
    ForEachPlace([&](const Place<J>& place, uint32_t offset) {
      const bool sums = offset < vectors_ && place.SumsAt(0);
      Vector addends[kWidth] = {sums ? place.OwnAddend() : Vector{}};
      if (!Receive(sums, place.broadcasts(), round_ % 2, offset, addends)) return;
      // Each counterpart has sent this, and so is running.
      if (last && offset + block_.threads >= vectors_)
        LetNextKernelStart(job_.releases_next_kernel);
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if (!job_.Present(d)) addends[d] = Repeat(IdentityWord(place.type()));
      }
      const Vector sum = reducer_.ReduceAs(place.type(), place.divisor(), addends, job_.Ranks());
      if (place.two_shots()) SendToAll(place, kSetOfSums, offset, sum);
      gathers |= place.two_shots();
      place.Write(0, sum);
    });
    if (!Block::AllInWarp(!gathers)) Gather();
    if (!reducer_.Finish(sync_.Sync())) {
      Poison();
      return false;
    }
    if (block_.thread == 0) StoreRelaxed(counter_, round_ + 1);
    return true;
  }

 private:
  static constexpr int kWidth = J::kWidth;

  // Warps go through the tile whole. Past its end they get its last place again.
  template <class Work>
  TRUESUM_INLINE void ForEachPlace(Work work) const {
    const uint32_t lane = block_.thread % kLockstepThreads;
    TRUESUM_NO_UNROLL
    for (uint32_t offset = block_.thread; offset - lane < vectors_; offset += block_.threads)
      work(place_of_(offset < vectors_ ? offset : vectors_ - 1), offset);
  }

  TRUESUM_INLINE void Gather() {
    ForEachPlace([&](const Place<J>& place, uint32_t offset) {
      Vector sums[kWidth] = {};
      const bool wanted = offset < vectors_ && place.two_shots() && place.Reaches(0);
      if (Receive(wanted, /*for_all=*/true, kSetOfSums, offset, sums))
        job_.ForEachPeer([&](int d) { place.Write(d, sums[d]); });
    });
  }

  TRUESUM_INLINE void Poison() const {
    ForEachPlace([&](const Place<J>& place, uint32_t /*offset*/) {
      TRUESUM_NO_UNROLL
      for (int d = 0; d < job_.Ranks(); ++d) place.Write(d, Repeat(NanWord(place.type())));
    });
  }

  TRUESUM_INLINE HostSlots OnHost() const { return {job_, block_, round_}; }

  // Returns this rank's slot in the scratch at that distance.
  TRUESUM_INLINE Vector* PeerSlot(int at, uint32_t set, uint32_t offset) const {
    return InLamportSet(job_, block_, at, set, offset + Opposite(job_, at) * job_.slot_vectors);
  }

  TRUESUM_INLINE void SendToAll(const Place<J>& place, uint32_t set, uint32_t offset,
                                const Vector& v) const {
    const Vector sent = reducer_.WithoutSentinel(v, place.type());
    if (job_.InHostMemory()) return StoreLamport(OnHost().At(0, 0, offset), sent);
    job_.ForEachPeer([&](int d) {
      if (place.Reaches(d)) StoreLamport(PeerSlot(d, set, offset), sent);
    });
  }

  // A whole warp calls this. It returns whether this thread has wanted the peers' vectors, and has
  // them.
  TRUESUM_INLINE bool Receive(bool wanted, bool for_all, uint32_t set, uint32_t offset,
                              Vector (&vectors)[kWidth]) {
    if (job_.InHostMemory()) {
      OnHost().Read(sync_, wanted, for_all, offset, vectors);
    } else if (wanted) {
      Vector* slots = InLamportSet(job_, block_, 0, set, offset);
      sync_.Receive</*kImpatient=*/false>(job_, slots, vectors, [] { return 0U; });
      if (!sync_.ok()) return false;
      job_.ForEachPeer(
          [&](int d) { StoreLamport(slots + d * job_.slot_vectors, Repeat(kSentinel)); });
    }
    return wanted && sync_.ok();
  }

  const J& job_;
  const Block block_;
  const uint32_t vectors_;
  const PlaceOf place_of_;
  uint32_t* const counter_;
  const uint32_t round_;
  Reducer<J> reducer_;
  PeerSync sync_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_GROUP_ROUND_H_
