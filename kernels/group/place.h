// A place is one vector of the slices of a grouped sum. It stands for an addend of each owner's,
// and for their sums.

#ifndef TRUESUM_KERNELS_GROUP_PLACE_H_
#define TRUESUM_KERNELS_GROUP_PLACE_H_

#include "kernels/group/group_job.h"
#include "kernels/protocol/kernel_job.h"

namespace truesum {

template <class J>
class Place {
 public:
  // A sum that runs `alone` does so as its own kernel would.
  TRUESUM_INLINE Place(const J& job, const GroupedSum& sum, uint32_t vector, bool alone)
      : job_(job),
        sum_(sum),
        alone_(alone),
        offset_(vector * kVectorBytes),
        bytes_(WithFormat(type(), [&](auto format) {
          return static_cast<uint32_t>(sum.count * sizeof(typename decltype(format)::Element));
        })) {
    if (collective() == Collective::kReduceScatter) stride_ = bytes_;
    if (two_shots()) stride_ = DividedVectors(bytes_, job.Ranks()) * kVectorBytes;
  }

  TRUESUM_INLINE Type type() const { return J::kGeneric ? static_cast<Type>(sum_.type) : J::kType; }
  TRUESUM_INLINE Divisor divisor() const {
    return sum_.mean ? job_.operation.divisor : Divisor{1, true, 1};
  }
  TRUESUM_INLINE bool two_shots() const { return alone_ ? sum_.two_shots_alone : sum_.two_shots; }
  // Whether all owners get the same addend.
  TRUESUM_INLINE bool broadcasts() const { return stride_ == 0; }
  TRUESUM_INLINE uint32_t slice_vectors() const {
    return two_shots() ? stride_ / kVectorBytes : (bytes_ + kVectorBytes - 1) / kVectorBytes;
  }

  // Whether the rank at that distance has the sum at the end. In a reduce's own kernel all do,
  // since that tells them how far their peers are. In a group the digests do.
  TRUESUM_INLINE bool Reaches(int distance) const {
    return alone_ || collective() != Collective::kReduce || RankAt(distance) == sum_.root;
  }
  TRUESUM_INLINE bool SumsAt(int distance) const { return two_shots() || Reaches(distance); }

  TRUESUM_INLINE void PrefetchAddends() const {
    TRUESUM_NO_UNROLL
    for (int d = 0; d < (broadcasts() ? 1 : job_.Ranks()); ++d) {
      if (Input(d).bytes_left > 0) Prefetch(Input(d).address);
    }
  }

  TRUESUM_INLINE Vector OwnAddend() const { return Load(Input(0)); }

  // Loads addends[d] for each peer.
  TRUESUM_INLINE void LoadAddends(Vector (&addends)[J::kWidth]) const {
    if (broadcasts()) {
      const Vector addend = OwnAddend();
      job_.ForEachPeer([&](int d) { addends[d] = addend; });
    } else if (IsAligned(sum_.input) && bytes_ % kVectorBytes == 0) {
      TRUESUM_UNROLL
      for (int d = 1; d < J::kWidth; ++d)
        addends[d] = LoadCached(Input(d).address, job_.Present(d) && Input(d).whole(), {});
    } else {
      job_.ForEachPeer([&](int d) { addends[d] = Fetch(Input(d)); });
    }
  }

  // Stores the sum that the rank at that distance has made.
  TRUESUM_INLINE void Write(int distance, const Vector& sum) const {
    if (sum_.output == nullptr) return;
    Store(CursorAt(sum_.output, two_shots() ? RankAt(distance) * stride_ : 0, bytes_), sum);
  }

 private:
  TRUESUM_INLINE Collective collective() const { return static_cast<Collective>(sum_.collective); }
  TRUESUM_INLINE uint32_t RankAt(int distance) const {
    const int rank = job_.rank + distance;
    return rank < job_.Ranks() ? rank : rank - job_.Ranks();
  }
  TRUESUM_INLINE Cursor<> CursorAt(const char* tensor, uint32_t slice, uint32_t end) const {
    return At(tensor, end, slice + offset_);
  }
  TRUESUM_INLINE Cursor<> Input(int distance) const {
    const uint32_t slice = RankAt(distance) * stride_;
    return CursorAt(sum_.input, slice, two_shots() ? bytes_ : slice + bytes_);
  }

  const J& job_;
  const GroupedSum sum_;
  const bool alone_;
  const uint32_t offset_;
  const uint32_t bytes_;  // Of the output.
  uint32_t stride_ = 0;   // The bytes from one owner's slice of the input to the next.
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_GROUP_PLACE_H_
