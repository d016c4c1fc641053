// A group's short sums in one kernel, whatever their types, collectives and roots.
//
// Ranks may group the same sums differently, so each first posts a digest of its group. If all post
// the same, the sums run side by side as one call of one shot. But a peer may post another digest,
// or the signature of a lone call. Then every rank finds that, and one block runs the sums in turn,
// exactly as their own kernels would. Those also find any disagreement about a sum.

#ifndef TRUESUM_KERNELS_GROUP_GROUP_SHOT_H_
#define TRUESUM_KERNELS_GROUP_GROUP_SHOT_H_

#include "kernels/group/group_job.h"
#include "kernels/machine/lanes.h"
#include "kernels/protocol/lamport.h"

namespace truesum {

template <int kWidth>
class GroupShot {
 public:
  static TRUESUM_INLINE void Run(const GroupJob& parameters) {
    // Threads look up different sums, which parameters would serve one at a time.
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers)
    TRUESUM_SHARED Vector copy[DivideUp(sizeof(GroupJob), kVectorBytes)];
    const Block block = Block::Mine();
    const auto words =
        static_cast<int>(offsetof(GroupJob, sums) + parameters.count * sizeof(GroupedSum)) / 8;
    for (int i = block.thread; i < words; i += block.threads)
      reinterpret_cast<uint64_t*>(copy)[i] = reinterpret_cast<const uint64_t*>(&parameters)[i];
    Block::Sync(true);
    GroupJob& job = *reinterpret_cast<GroupJob*>(copy);

    const uint64_t state = BeginCall(job.whole);
    const uint32_t call = static_cast<uint32_t>(state >> 32) + 1;
    uint32_t* counter = ControlAt(job.whole, 0)->counters.rounds + block.index;
    const uint32_t round = LoadRelaxed(counter);
    PeerSync sync(job.whole, block, state, ControlAt(job.whole, 0));
    const bool together = AllPostTheSameGroup(job, sync, call);
    const Tile tile = LamportTileOf(job.whole, block);
    const auto first = static_cast<uint32_t>(tile.first_vector);
    const Span span = {first, first + tile.vectors};
    const auto slot_of = [&](uint32_t v) { return SlotIn(job, block.index, round, v - first); };
    if (together) ForEachPlace(job, span, slot_of, [](const Place& place) { place.Send(); });

    // Until then, a block may still read the call's number, and the peers' words.
    const bool last = job.whole.blocks == 1 || ArrivesLast(&WordsAt(job, 0)->blocks_arrived);
    if (last) together ? EndCall(job, call) : RunInTurn(job);
    if (!together && sync.ok()) return;
    if (Receive(job, sync, span, slot_of) && block.thread == 0) StoreRelaxed(counter, round + 1);
  }

 private:
  // The vectors from `first` up to `end`.
  struct Span {
    uint32_t first;
    uint32_t end;
  };

  // What PeerSync::Receive and InLamportSet ask of a job.
  struct View : Job {
    static constexpr int kEach = 1;
    TRUESUM_INLINE int Ranks() const { return ranks; }
    TRUESUM_INLINE bool Present(int distance) const { return distance < ranks; }
  };

  static TRUESUM_INLINE GroupWords* WordsAt(const GroupJob& job, int distance) {
    return reinterpret_cast<GroupWords*>(job.whole.slices[distance].scratch + kGroupWordsOffset);
  }

  // Each word carries the call's number, so it needs no ordering. Two slots suffice, as for
  // signatures. A peer that has posted a digest posts a signature only if the groups differ.
  static TRUESUM_INLINE bool AllPostTheSameGroup(const GroupJob& job, PeerSync& sync,
                                                 uint32_t call) {
    const Block block = Block::Mine();
    const uint64_t mine[] = {uint64_t{call} << 32 | job.digest >> 32,
                             uint64_t{call} << 32 | (job.digest & UINT32_MAX)};
    sync.ForPeers(block.index == 0 ? block.thread + 1 : kMaxPeerRanks, [&](int d) {
      StorePair(WordsAt(job, d)->digests[call % 2][Opposite(job.whole, d)], mine[0], mine[1]);
    });
    bool same = true;
    sync.AwaitEachPeer(block.thread + 1, [&](int d) {
      uint64_t digest[2];
      uint64_t signature[2];
      LoadPair(WordsAt(job, 0)->digests[call % 2][d], digest);
      LoadPair(ControlAt(job.whole, 0)->posted[call % 2][d].words, signature);
      if (digest[0] == mine[0] && digest[1] == mine[1]) return true;
      const bool differs = (digest[0] >> 32 == call && digest[1] >> 32 == call) ||
                           signature[0] >> kSignatureBits == (call & UINT16_MAX);
      same &= !differs;
      return differs;
    });
    return sync.Sync() && Block::Sync(same);
  }

  // A signature holds only 16 bits of the call's number, so its slot must not grow stale.
  static TRUESUM_INLINE void EndCall(const GroupJob& job, uint32_t call) {
    const Block block = Block::Mine();
    Control* control = ControlAt(job.whole, 0);
    const uint64_t stamp = uint64_t{call} << kSignatureBits;
    for (int d = block.thread + 1; d < job.whole.ranks; d += block.threads)
      StorePair(control->posted[call % 2][d].words, stamp, stamp);
    if (block.thread == 0) StoreRelaxed(&control->calls, call);
  }

  // The place of a tile's vector in the Lamport buffers, for data from distance 0.
  static TRUESUM_INLINE uint32_t SlotIn(const GroupJob& job, uint32_t block, uint32_t round,
                                        uint32_t offset) {
    return (block * kLamportSets + round % 2) * job.whole.ranks * job.whole.slot_vectors + offset;
  }

  // A barrier, between a fence that acquires and one that releases, takes the place of the kernels'
  // boundaries.
  static TRUESUM_RARE void RunInTurn(GroupJob& job) {
    const Block block = Block::Mine().Alone();
    Control* control = ControlAt(job.whole, 0);
    uint32_t* rounds = control->counters.rounds;
    TRUESUM_NO_UNROLL
    for (int n = 0; n < job.count; ++n) {
      const GroupedSum& sum = job.sums[n];
      if (block.thread == 0) job.whole.signature = {{sum.count, sum.kind}};
      Fence();
      Block::Sync(true);
      Fence();
      const uint64_t state = BeginCall(job.whole);
      PeerSync sync(job.whole, block, state, control);
      Span span = {static_cast<uint32_t>(sum.first_vector),
                   static_cast<uint32_t>(job.whole.slice_vectors)};
      if (n + 1 < job.count) span.end = job.sums[n + 1].first_vector;
      const auto tile = static_cast<uint32_t>(sum.lone_tile_vectors);
      const auto slot_of = [&](uint32_t v) {
        const uint32_t b = (v - span.first) / tile;
        return SlotIn(job, b, LoadRelaxed(rounds + b), (v - span.first) % tile);
      };
      if (sync.ok()) ForEachPlace(job, span, slot_of, [](const Place& place) { place.Send(); });
      sync.ExchangeSignatures();
      sync.Sync();
      const bool done = Receive(job, sync, span, slot_of);
      for (uint32_t b = block.thread; done && b * tile < span.end - span.first; b += block.threads)
        StoreRelaxed(rounds + b, LoadRelaxed(rounds + b) + 1);
      if (block.thread == 0) StoreRelaxed(&control->calls, static_cast<uint32_t>(state >> 32) + 1);
    }
  }

  // One vector of the group's outputs.
  class Place {
   public:
    TRUESUM_INLINE Place(const GroupJob& job, uint32_t vector, uint32_t slot)
        : job_(static_cast<const View&>(job.whole)), slot_(slot) {
      int n = 0;
      TRUESUM_UNROLL
      for (int step = 64; step > 0; step /= 2) {
        if (n + step < job.count && job.sums[n + step].first_vector <= vector) n += step;
      }
      sum_ = job.sums[n];
      offset_ = (vector - static_cast<uint32_t>(sum_.first_vector)) * kVectorBytes;
      bytes_ = WithFormat(type(), [&](auto format) {
        return static_cast<int64_t>(sum_.count * sizeof(typename decltype(format)::Element));
      });
    }

    TRUESUM_INLINE void Send() const {
      Vector addends[kWidth];
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if (d < job_.ranks) addends[d] = d > 1 && sum_.gathers ? addends[1] : AddendFor(d);
      }
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if (d >= job_.ranks) break;
        for (uint32_t& word : addends[d].words) word = word == kSentinel ? NanWord(type()) : word;
        StoreLamport(Slot(d, Opposite(job_, d)), addends[d]);
      }
    }

    TRUESUM_INLINE void Reduce(PeerSync& sync) const {
      Vector addends[kWidth] = {AddendFor(0)};
      sync.Receive</*kImpatient=*/false>(job_, Slot(0, 0), addends, [] { return 0U; });
      if (!sync.ok()) return;
      TRUESUM_UNROLL
      for (int d = 1; d < kWidth; ++d) {
        if (d < job_.ranks) StoreLamport(Slot(0, d), Repeat(kSentinel));
        if (d >= job_.ranks) addends[d] = Repeat(IdentityWord(type()));
      }
      if (sum_.output != nullptr) Write(SumOf(std::make_index_sequence<kWidth>(), addends));
    }

    TRUESUM_INLINE void Poison() const {
      if (sum_.output != nullptr) Write(Repeat(NanWord(type())));
    }

   private:
    TRUESUM_INLINE Type type() const { return static_cast<Type>(sum_.type); }
    template <size_t... kIndex>
    TRUESUM_INLINE Vector SumOf(std::index_sequence<kIndex...> /*all*/,
                                const Vector (&addends)[kWidth]) const {
      const Divisor divisor = sum_.mean ? job_.operation.divisor : Divisor{1, true, 1};
      if constexpr (kWidth <= 8) {
        return SumOfAnyType<kIndex...>(type(), job_.ranks, false, divisor, addends[kIndex]...,
                                       OneFor<float, kIndex>{1}...);
      } else {
        return SumOfAnyType(type(), AddendTable{addends, kVectorBytes, job_.ranks}, divisor);
      }
    }
    TRUESUM_INLINE Vector AddendFor(int distance) const {
      const int owner = sum_.gathers ? 0 : (job_.rank + distance) % job_.ranks;
      return Load(At(sum_.input + owner * bytes_, bytes_, offset_));
    }
    TRUESUM_INLINE void Write(const Vector& v) const { Store(At(sum_.output, bytes_, offset_), v); }
    TRUESUM_INLINE Vector* Slot(int at, int from) const {
      return InLamportSet(job_, Block::Mine().Alone(), at, 0, slot_ + from * job_.slot_vectors);
    }

    const View& job_;
    uint32_t slot_;
    GroupedSum sum_;
    int64_t bytes_;
    uint32_t offset_;
  };

  template <class SlotOf, class Work>
  static TRUESUM_INLINE void ForEachPlace(const GroupJob& job, Span span, SlotOf slot_of,
                                          Work work) {
    const Block block = Block::Mine();
    TRUESUM_NO_UNROLL
    for (uint32_t v = span.first + block.thread; v < span.end; v += block.threads)
      work(Place(job, v, slot_of(v)));
  }

  // Returns false if the rank gives up, and then the span is NaN.
  template <class SlotOf>
  static TRUESUM_INLINE bool Receive(const GroupJob& job, PeerSync& sync, Span span,
                                     SlotOf slot_of) {
    ForEachPlace(job, span, slot_of, [&](const Place& place) { place.Reduce(sync); });
    if (sync.Sync()) return true;
    ForEachPlace(job, span, slot_of, [](const Place& place) { place.Poison(); });
    return false;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_GROUP_GROUP_SHOT_H_
