// The machine's primitives for the host, where one thread does all of a rank's work.

#ifndef TRUESUM_KERNELS_MACHINE_HOST_H_
#define TRUESUM_KERNELS_MACHINE_HOST_H_

#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <utility>

#include "kernels/machine/portable.h"

namespace truesum {

constexpr int kLockstepThreads = 1;

struct Block {
  // NOLINTNEXTLINE(readability-identifier-naming): they are named as the fields are under CUDA.
  static constexpr int index = 0, blocks = 1, thread = 0, threads = 1;

  static Block Mine() { return {}; }
  static int Warp() { return 0; }
  static int Warps() { return 1; }
  static Block InPlaceOf(int /*other*/) { return {}; }
  static Block Alone() { return {}; }
  static Block Workers() { return {}; }
  static Block LastWarp() { return {}; }
  static bool HasThisThread() { return true; }
  static int FirstInWarp(bool vote) { return vote ? 0 : -1; }
  static bool AllInWarp(bool vote) { return vote; }
  static bool Sync(bool vote) { return vote; }
};

constexpr uint32_t kSpinsBeforeHandover = 128;

constexpr uint32_t kSpinsPerReport = 64;

// Ranks may outnumber cores, so the awaited one may need this core. But a yield to another busy
// program loses the core for whole time slices, and the status page would go unseen for seconds. So
// after a slow yield the thread sleeps instead, from which the scheduler wakes it promptly.
inline void Pause(uint32_t spins) {
  constexpr uint32_t kSpinsBeforeYield = 128;
  constexpr uint32_t kSpinsBeforeSleep = 8192;
  constexpr std::chrono::milliseconds kSlowYield(2);
  constexpr uint32_t kSleepsAfterSlowYield = 256;
  if (spins <= kSpinsBeforeYield) return;
  thread_local uint32_t sleeps_left = 0;
  if (spins > kSpinsBeforeSleep || sleeps_left != 0) {
    if (sleeps_left != 0) --sleeps_left;
    usleep(50);
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  sched_yield();
  if (std::chrono::steady_clock::now() - start > kSlowYield) sleeps_left = kSleepsAfterSlowYield;
}

inline void Rest(uint32_t /*spins*/) {}

inline int CountLeadingZeros(uint64_t word) { return __builtin_clzll(word); }

template <class Word>
Word LoadRelaxed(const Word* from) {
  return __atomic_load_n(from, __ATOMIC_RELAXED);
}
template <class Word>
Word LoadAcquire(const Word* from) {
  return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}
template <class Word>
void StoreRelaxed(Word* to, Word word) {
  __atomic_store_n(to, word, __ATOMIC_RELAXED);
}
template <class Word>
void StoreRelease(Word* to, Word word) {
  __atomic_store_n(to, word, __ATOMIC_RELEASE);
}
// No kernel boundary lies between two calls, so a digest orders them.
inline void LoadPair(const uint64_t* from, uint64_t* words) {
  for (int i = 0; i < 2; ++i) words[i] = LoadAcquire(from + i);
}
inline void StorePair(uint64_t* to, uint64_t first, uint64_t second) {
  StoreRelease(to, first);
  StoreRelease(to + 1, second);
}
inline void StoreAfterEarlierCalls(uint64_t* to, uint64_t word) { StoreRelease(to, word); }
inline void StoreAfterOwnWrites(uint32_t* to, uint32_t word) { StoreRelease(to, word); }
inline void StoreAfterFenceOrReads(uint32_t* to, uint32_t word) { StoreRelease(to, word); }
inline void ReleaseFence() {}

// A rank has only one block here, so these need not be atomic.
inline uint32_t SetBits(uint32_t* word, uint32_t bits) {
  return std::exchange(*word, *word | bits);
}
inline uint32_t KeepBits(uint32_t* word, uint32_t bits) {
  return std::exchange(*word, *word & bits);
}

template <class Word>
Word AddToCount(Word* count, uint32_t more) {
  return __atomic_fetch_add(count, more, __ATOMIC_RELAXED);
}
inline bool CountArrival(uint32_t* /*count*/) { return true; }
inline bool ArrivesLast(uint32_t* /*count*/) { return true; }

inline void Fence() {
#ifdef __SANITIZE_THREAD__
  // ThreadSanitizer does not model fences. Among threads, this has the same effect.
  static uint32_t word;
  __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST);
#else
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

inline uint64_t LoadAfterOwnReads(const uint64_t* from) {
  Fence();
  return LoadAcquire(from);
}

inline void AwaitEarlierKernels() {}
template <class Word>
Word ComputedNow(Word word) {
  return word;
}
inline void AwaitParameters(uintptr_t /*even*/) {}
inline void LetNextKernelStart(bool /*allowed*/) {}
inline void ExitEarly() {}
inline void Prefetch(const void* /*address*/) {}
inline void Discard(const void* /*address*/) {}

// No kernel boundary lies between two calls here, so the data itself must order the emptying of a
// slot before its next use.
TRUESUM_INLINE Vector LoadLamport(const Vector* from) {
  Vector v;
  for (int i = 0; i < 4; ++i) v.words[i] = LoadAcquire(&from->words[i]);
  return v;
}
TRUESUM_INLINE void StoreLamport(Vector* to, const Vector& v) {
  for (int i = 0; i < 4; ++i) StoreRelease(&to->words[i], v.words[i]);
}

// All other accesses are plain copies, whatever their alignment.
TRUESUM_INLINE Vector LoadStaging(const void* from) {
  Vector v;
  memcpy(&v, from, sizeof v);
  return v;
}
TRUESUM_INLINE Vector LoadCached(const void* from, bool wanted, const Vector& otherwise) {
  return wanted ? LoadStaging(from) : otherwise;
}
TRUESUM_INLINE void StoreStaging(void* to, const Vector& v) { memcpy(to, &v, sizeof v); }
TRUESUM_INLINE Vector LoadAnyStaging(const void* from) { return LoadStaging(from); }
TRUESUM_INLINE void StoreAnyStaging(void* to, const Vector& v) { StoreStaging(to, v); }
TRUESUM_INLINE void StoreCached(void* to, const Vector& v) { StoreStaging(to, v); }
TRUESUM_INLINE Vector LoadStreaming(const void* from) { return LoadStaging(from); }
TRUESUM_INLINE void StoreStreaming(void* to, const Vector& v) { StoreStaging(to, v); }
TRUESUM_INLINE Vector LoadUnaligned(const void* from) { return LoadStaging(from); }
TRUESUM_INLINE void StoreRun(void* to, int /*head*/, const Vector& v) { StoreStaging(to, v); }
TRUESUM_INLINE bool IsRun(const void* /*address*/) { return true; }

template <class Element>
TRUESUM_INLINE Vector LoadElements(const Element* from, int elements) {
  if (elements == kPerVector<Element>) return LoadStaging(from);
  Vector v = {};
  if (elements > 0) memcpy(&v, from, elements * sizeof *from);
  return v;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_HOST_H_
