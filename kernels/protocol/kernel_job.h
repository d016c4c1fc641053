// A job as one kernel sees it. What the kernel's row of variants.h assumes is a constant here, so
// the compiler drops the code for all other cases. No algorithm or arithmetic reads that table.

#ifndef TRUESUM_KERNELS_PROTOCOL_KERNEL_JOB_H_
#define TRUESUM_KERNELS_PROTOCOL_KERNEL_JOB_H_

#include "kernels/protocol/variants.h"
#include "kernels/sum/result.h"

namespace truesum {

// Loops over ranks are unrolled to a width, which is the rank count rounded up to a power of two.
template <int kVariant, int kPaddedRanks>
struct KernelJob : Job {
  static constexpr int kRow = kVariant;
  static constexpr int kWidth = kPaddedRanks;
  static constexpr bool kGeneric = TierOf(kVariant) == Tier::kGeneric;
  static constexpr bool kTakesAnyAddends = kVariant == kAnyAddendsVariant;
  static constexpr Type kType = kVariants[kVariant].type;
  // A thread holds so many of each rank's addends at once. That is all, unless it takes any number.
  static constexpr int kEach = kTakesAnyAddends ? 1 : kVariants[kVariant].addends_per_rank;
  static constexpr int kBatchRows = BatchRows(kWidth * kEach);
  static constexpr bool kMayScale = kGeneric || kVariants[kVariant].scaled;
  static constexpr bool kMayBeRagged = kVariants[kVariant].assumes < Regularity::kAligned;
  static constexpr bool kExactFit = kVariants[kVariant].assumes >= Regularity::kExactFit;
  // A generic kernel moves bytes, and treats all that is not aligned as ragged.
  static constexpr bool kTakesShifted = kMayBeRagged && !kGeneric;
  using Unit = std::conditional_t<kGeneric, uint8_t, typename FormatOf<kType>::Element>;

  TRUESUM_INLINE auto ItsFormat() const {
    if constexpr (kGeneric) {
      return AnyFormat{operation.type};
    } else {
      return OneFormat<FormatOf<kType>>();
    }
  }
  TRUESUM_INLINE Type ItsType() const { return kGeneric ? operation.type : kType; }
  TRUESUM_INLINE bool Scaled() const { return kGeneric ? operation.scaled : kMayScale; }
  TRUESUM_INLINE Divisor ItsDivisor() const {
    return {operation.divisor.value, kExactFit || operation.divisor.power_of_two,
            operation.divisor.reciprocal};
  }

  TRUESUM_INLINE int AddendsPerRank() const {
    return kTakesAnyAddends ? operands.addends_per_rank : kEach;
  }

  // Calls work(first) for each group of kEach among a rank's addends.
  template <class Work>
  TRUESUM_INLINE void ForEachAddendGroup(Work work) const {
    int first = 0;
    TRUESUM_NO_UNROLL
    do {
      work(first);
    } while ((first += kEach) < AddendsPerRank());
  }

  // Calls work(k) for each of a rank's addends.
  template <class Work>
  TRUESUM_INLINE void ForEachAddend(Work work) const {
    ForEachAddendGroup([&](int first) {
      TRUESUM_UNROLL
      for (int k = 0; k < kEach; ++k) work(first + k);
    });
  }

  TRUESUM_INLINE int Ranks() const { return kExactFit ? kWidth : ranks; }

  // Returns whether there is a rank at that distance. More than half of a width is always in use.
  TRUESUM_INLINE bool Present(int distance) const {
    return distance <= kWidth / 2 || distance < Ranks();
  }

  // Calls work(distance) for each of the other ranks.
  template <class Work>
  TRUESUM_INLINE void ForEachPeer(Work work) const {
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; ++d) {
      if (Present(d)) work(d);
    }
  }

  TRUESUM_INLINE bool InHostMemory() const { return kGeneric && in_host_memory(); }
  TRUESUM_INLINE Control* Inbox() const {
    return reinterpret_cast<Control*>(kGeneric ? inbox : slices[0].scratch);
  }
  TRUESUM_INLINE Vector Take(const Vector* staged) const {
    return kGeneric ? LoadAnyStaging(staged) : LoadStaging(staged);
  }
  TRUESUM_INLINE void Put(Vector* staged, const Vector& v) const {
    kGeneric ? StoreAnyStaging(staged, v) : StoreStaging(staged, v);
  }

  // So many vectors of each slice need no check of their bounds.
  TRUESUM_INLINE int64_t WholeVectors() const {
    return !kMayBeRagged ? slice_vectors : (aligned || kTakesShifted ? whole_vectors : 0);
  }
  TRUESUM_INLINE bool FullBatches() const {
    return !kMayBeRagged || (full_batches && (aligned || kTakesShifted));
  }

  // Returns whether a thread has at most one of so many vectors of a Lamport buffer.
  TRUESUM_INLINE bool OnePass(uint32_t vectors, const Block& block) const {
    return kExactFit || vectors <= static_cast<uint32_t>(block.threads);
  }
  // Returns the offset of its next one. The host's one thread takes those of all.
  TRUESUM_INLINE uint32_t After(uint32_t offset, const Block& block) const {
    return kExactFit && kLockstepThreads > 1 ? UINT32_MAX : offset + block.threads;
  }

  // Fetches the cache lines of the slices together. Otherwise each would stall the thread where it
  // is first used, one after the other, which shows in the shortest calls. A word that is
  // `even` and made of other parameters has those fetched too.
  TRUESUM_INLINE void FetchParameters(uintptr_t even = 0) const {
    TRUESUM_UNROLL
    for (int d = 1; d < kWidth; d += 2) even |= reinterpret_cast<uintptr_t>(slices[d].scratch);
    AwaitParameters(even);
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_KERNEL_JOB_H_
