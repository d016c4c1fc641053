// The machine's primitives for CUDA.

#ifndef TRUESUM_KERNELS_MACHINE_CUDA_H_
#define TRUESUM_KERNELS_MACHINE_CUDA_H_

#include <type_traits>

#include "kernels/machine/portable.h"

namespace truesum {

// This many consecutive threads run together, so their accesses should be adjacent in memory.
constexpr int kLockstepThreads = kWarpThreads;
constexpr uint32_t kWholeWarp = 0xFFFFFFFF;

// A thread's position: its block within the grid, and itself within that block.
struct Block {
  int index;
  int blocks;
  int thread;
  int threads;

  static TRUESUM_INLINE Block Mine() {
    return {static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x),
            static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  }

  TRUESUM_INLINE int Warp() const {
    return static_cast<int>(static_cast<uint32_t>(thread) / kWarpThreads);
  }
  TRUESUM_INLINE int Warps() const { return threads / kWarpThreads; }

  // The same threads, doing the work of another block.
  TRUESUM_INLINE Block InPlaceOf(int other) const { return {other, blocks, thread, threads}; }

  // The same threads, doing the work of the whole grid.
  TRUESUM_INLINE Block Alone() const { return {0, 1, thread, threads}; }

  // The block without its last warp, whose threads then have numbers past the end.
  TRUESUM_INLINE Block Workers() const { return {index, blocks, thread, threads - kWarpThreads}; }

  // That last warp. The other threads then have numbers outside it.
  TRUESUM_INLINE Block LastWarp() const {
    return {index, blocks, thread - (threads - kWarpThreads), kWarpThreads};
  }
  TRUESUM_INLINE bool HasThisThread() const { return thread >= 0 && thread < threads; }

  // Polling leaves a warp diverged, and this vote brings it together. All its threads must call it:
  // a mask taken from __activemask() before the polling can hang.
  static TRUESUM_INLINE bool AllInWarp(bool vote) { return __all_sync(kWholeWarp, vote) != 0; }

  // Returns the first of the warp's threads that votes true, or -1. All of them must call it.
  TRUESUM_INLINE int FirstInWarp(bool vote) const {
    const uint32_t votes = __ballot_sync(kWholeWarp, vote);
    return votes == 0 ? -1 : thread - thread % kWarpThreads + __ffs(static_cast<int>(votes)) - 1;
  }

  // A barrier that orders the block's memory accesses. Returns whether all threads voted true.
  static TRUESUM_INLINE bool Sync(bool vote) {
    __syncwarp();
    return __syncthreads_and(vote) != 0;
  }
};

// A programmatic dependent launch starts early, and may touch no memory before this returns.
TRUESUM_INLINE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Returns the value, which the compiler would otherwise compute only where it is used. Ahead of a
// wait that takes no time, and after one it delays the peers.
TRUESUM_INLINE uint32_t ComputedNow(uint32_t word) {
  asm volatile("" : "+r"(word));
  return word;
}
template <class Word>
TRUESUM_INLINE Word* ComputedNow(Word* address) {
  asm volatile("" : "+l"(address));
  return address;
}

// Makes the thread wait for the parameters that an even word was computed from. No instruction
// prefetches those, so this is a branch that the compiler cannot rule out.
TRUESUM_INLINE void AwaitParameters(uintptr_t even) {
  if ((even & 1) != 0) asm volatile("nanosleep.u32 1;");
}

// Lets the stream's next kernel start, if that is a programmatic dependent launch, once a thread of
// each block has said so or the block has ended. That kernel then holds multiprocessors, which a
// peer or another stream may need. So a block must first know that all its counterparts are
// running.
TRUESUM_INLINE void LetNextKernelStart([[maybe_unused]] bool allowed) {
#if __CUDA_ARCH__ >= 900
  if (allowed) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Ends a thread that has nothing left to do, without the cache miss of a jump to the kernel's end.
TRUESUM_INLINE void ExitEarly() { asm volatile("exit;"); }

// A poll takes about 0.4 microseconds, so these are about 0.1 and 1 milliseconds.
constexpr uint32_t kSpinsBeforeHandover = 256;
constexpr uint32_t kSpinsPerReport = 2048;

// Runs between two polls. A GPU thread that waits for a load already leaves its core to others.
TRUESUM_INLINE void Pause(uint32_t /*spins*/) {}

// Runs between two polls of host memory, each of which takes a share of the bus.
TRUESUM_INLINE void Rest(uint32_t spins) {
  if (spins >= 32) __nanosleep(spins < 256 ? 1000 : 4000);
}

TRUESUM_INLINE int CountLeadingZeros(uint64_t word) { return __clzll(static_cast<int64_t>(word)); }

// Atomic accesses to one word, at system scope. They are in PTX because cuda::atomic_ref cannot
// name the global address space, and so compiles to generic loads and stores.
// NOLINTBEGIN(bugprone-macro-parentheses): `Word` is a type.
#define TRUESUM_WORD_ACCESSES(Load, load, Store, store, Word, type, constraint)         \
  TRUESUM_INLINE Word Load(const Word* from) {                                          \
    Word word = 0;                                                                      \
    asm volatile(load type " %0, [%1];" : "=" constraint(word) : "l"(from) : "memory"); \
    return word;                                                                        \
  }                                                                                     \
  TRUESUM_INLINE void Store(Word* to, Word word) {                                      \
    asm volatile(store type " [%0], %1;" ::"l"(to), constraint(word) : "memory");       \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define TRUESUM_ORDERS(...)                                                                 \
  TRUESUM_WORD_ACCESSES(LoadRelaxed, "ld.relaxed", StoreRelaxed, "st.relaxed", __VA_ARGS__) \
  TRUESUM_WORD_ACCESSES(LoadAcquire, "ld.acquire", StoreRelease, "st.release", __VA_ARGS__)
TRUESUM_ORDERS(uint32_t, ".sys.global.u32", "r")
TRUESUM_ORDERS(uint64_t, ".sys.global.u64", "l")

// Relaxed accesses to two words on a 16-byte boundary. Each word is atomic, but not the pair.
TRUESUM_INLINE void LoadPair(const uint64_t* from, uint64_t* words) {
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(words[0]), "=l"(words[1])
               : "l"(from)
               : "memory");
}
TRUESUM_INLINE void StorePair(uint64_t* to, uint64_t first, uint64_t second) {
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second)
               : "memory");
}

// These return the word's old value, and acquire and release among the blocks of this GPU.
TRUESUM_INLINE uint32_t SetBits(uint32_t* word, uint32_t bits) {
  asm volatile("atom.acq_rel.gpu.global.or.b32 %0, [%1], %0;" : "+r"(bits) : "l"(word) : "memory");
  return bits;
}
TRUESUM_INLINE uint32_t KeepBits(uint32_t* word, uint32_t bits) {
  asm volatile("atom.acq_rel.gpu.global.and.b32 %0, [%1], %0;" : "+r"(bits) : "l"(word) : "memory");
  return bits;
}

template <class Word>
TRUESUM_INLINE Word AddToCount(Word* count, uint32_t more) {
  using Native = std::conditional_t<sizeof(Word) == 4, unsigned, unsigned long long>;  // NOLINT
  return atomicAdd(reinterpret_cast<Native*>(count), Native{more});
}

// One thread of each block calls this, after a barrier. It returns true in the last of them, which
// then sees what all blocks have written before. The count starts and ends at 0.
TRUESUM_INLINE bool CountArrival(uint32_t* count) {
  uint32_t before = gridDim.x - 1;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %0;"
               : "+r"(before)
               : "l"(count)
               : "memory");
  return before == gridDim.x - 1;
}

// Does the same for whole blocks.
TRUESUM_INLINE bool ArrivesLast(uint32_t* count) {
  Block::Sync(true);
  const bool last = threadIdx.x != 0 || CountArrival(count);
  return Block::Sync(last);
}

// Publishes what the stream's earlier kernels wrote. That needs no fence, since it is already in
// this GPU's L2 cache, where peers read it.
TRUESUM_INLINE void StoreAfterEarlierCalls(uint64_t* to, uint64_t word) { StoreRelaxed(to, word); }

// Tells the host of progress. It reads what came before only after a long wait, so no fence is
// needed.
TRUESUM_INLINE void StoreAfterOwnWrites(uint32_t* to, uint32_t word) { StoreRelaxed(to, word); }

// After a barrier, these need no fence to follow the block's earlier loads, if their values have
// been used. The store also follows the block's earlier stores, if this thread has made a
// ReleaseFence.
TRUESUM_INLINE uint64_t LoadAfterOwnReads(const uint64_t* from) { return LoadRelaxed(from); }
TRUESUM_INLINE void StoreAfterFenceOrReads(uint32_t* to, uint32_t word) { StoreRelaxed(to, word); }

TRUESUM_INLINE void ReleaseFence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
TRUESUM_INLINE void Fence() { __threadfence_system(); }

TRUESUM_INLINE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Tells L2 that the cache lines under a whole warp's vectors, which it has read, need never reach
// memory. To other threads this counts as a write.
TRUESUM_INLINE void Discard([[maybe_unused]] const void* address) {
#if __CUDA_ARCH__ >= 800
  __syncwarp();
  if (threadIdx.x % 8 == 0) asm volatile("discard.global.L2 [%0], 128;" ::"l"(address) : "memory");
#endif
}

// Opens a predicated instruction, for places where the compiler itself would branch.
#define TRUESUM_IF(operand) "{ .reg .pred p; setp.ne.b32 p, " operand ", 0; @p "

#define TRUESUM_VECTOR_ACCESSES(Load, Store, kind)                                        \
  TRUESUM_INLINE Vector Load(const void* from) {                                          \
    Vector v;                                                                             \
    asm volatile("ld." kind ".v4.u32 {%0, %1, %2, %3}, [%4];"                             \
                 : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3]) \
                 : "l"(from)                                                              \
                 : "memory");                                                             \
    return v;                                                                             \
  }                                                                                       \
  TRUESUM_INLINE void Store(void* to, const Vector& v) {                                  \
    asm volatile("st." kind ".v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.words[0]), \
                 "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3])                        \
                 : "memory");                                                             \
  }
// A peer may write to a Lamport buffer while it is read. Relaxed ordering is enough, because each
// word shows its own validity, and a slot is emptied and used again in different kernels.
TRUESUM_VECTOR_ACCESSES(LoadLamport, StoreLamport, "relaxed.sys.global")
// Flags order the accesses to a staging buffer.
TRUESUM_VECTOR_ACCESSES(LoadStaging, StoreStaging, "global.cg")
// These also suit one in host memory, where no cache of a GPU's may answer for it.
TRUESUM_VECTOR_ACCESSES(LoadAnyStaging, StoreAnyStaging, "relaxed.sys.global")
// The program's data passes only once, and evicting it first keeps the staging buffer in L2.
TRUESUM_VECTOR_ACCESSES(LoadStreaming, StoreStreaming, "global.cs")
TRUESUM_VECTOR_ACCESSES(LoadCached, StoreCached, "global")

// A load that is not `wanted` leaves the vector as it is. Behind a branch, it could wait for the
// loads before it.
TRUESUM_INLINE Vector LoadCached(const void* from, bool wanted, Vector v) {
  asm volatile(TRUESUM_IF("%5") "ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(v.words[0]), "+r"(v.words[1]), "+r"(v.words[2]), "+r"(v.words[3])
               : "l"(from), "r"(static_cast<int>(wanted))
               : "memory");
  return v;
}

// Loads up to 16 bytes from any address, and fills the rest of the vector with zeros. It reads
// nothing past them, and before them only the rest of the first one's word.
TRUESUM_INLINE Vector LoadBytes(const void* from, int bytes) {
  const int skip = static_cast<int>(reinterpret_cast<uintptr_t>(from) % 4);
  const char* start = static_cast<const char*>(from) - skip;
  const int end = bytes == 0 ? 0 : skip + bytes;
  const auto load = [&](auto width, int at, bool wanted) {
    uint32_t word = 0;
    asm volatile(TRUESUM_IF("%2") "ld.global.cs.u%3 %0, [%1]; }"
                 : "+r"(word)
                 : "l"(start + at), "r"(static_cast<int>(wanted)), "n"(8 * sizeof width)
                 : "memory");
    return word;
  };
  uint32_t words[5] = {};
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) words[i] = load(uint32_t{}, 4 * i, i < end / 4);
  const uint32_t pair = load(uint16_t{}, end & ~3, (end & 2) != 0);
  const uint32_t last = load(uint8_t{}, end & ~1, (end & 1) != 0);
  const uint32_t tail = pair | last << (end & 2) * 8;
  TRUESUM_UNROLL
  for (int i = 0; i < 5; ++i) words[i] |= i == end / 4 ? tail : 0;
  Vector v;
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) v.words[i] = __funnelshift_r(words[i], words[i + 1], skip * 8);
  return v;
}

// Loads the first `elements` of a vector, and fills the rest with zeros.
template <class Element>
TRUESUM_INLINE Vector LoadElements(const Element* from, int elements) {
  if constexpr (sizeof(Element) == 1) return LoadBytes(from, elements);
  constexpr int kPerWord = kPerVector<Element> / 4;
  uint32_t loaded[kPerVector<Element>] = {};
  TRUESUM_UNROLL
  for (int i = 0; i < kPerVector<Element>; ++i) {
    asm volatile(TRUESUM_IF("%2") "ld.global.cs.u%3 %0, [%1]; }"
                 : "+r"(loaded[i])
                 : "l"(from + i), "r"(static_cast<int>(i < elements)), "n"(32 / kPerWord)
                 : "memory");
  }
  Vector v = {};
  TRUESUM_UNROLL
  for (int i = 0; i < kPerVector<Element>; ++i) {
    v.words[i / kPerWord] += loaded[i] << (i % kPerWord * 32 / kPerWord);
  }
  return v;
}

// Loads a whole vector from any element's address. It reads nothing past the vector, and before it
// only the rest of the first element's word.
template <class Element>
TRUESUM_INLINE Vector LoadUnaligned(const Element* from) {
  if constexpr (sizeof(Element) != 2) return LoadElements(from, kPerVector<Element>);
  const auto bits = reinterpret_cast<uintptr_t>(from);
  const auto* aligned = reinterpret_cast<const uint32_t*>(bits & ~uintptr_t{3});
  uint32_t words[5];
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) {
    asm volatile("ld.global.cs.u32 %0, [%1];" : "=r"(words[i]) : "l"(aligned + i) : "memory");
  }
  asm volatile("ld.global.cs.u16 %0, [%1];" : "=r"(words[4]) : "l"(from + 7) : "memory");
  Vector v;
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) v.words[i] = __funnelshift_r(words[i], words[i + 1], bits * 8);
  return v;
}

// Returns the 16 bytes that begin `skip` bytes into `low` and run on into `high`. It shifts by one
// bit of `skip` at a time, because a variable index would move the words out of registers.
TRUESUM_INLINE Vector Straddling(const Vector& low, const Vector& high, int skip) {
  uint32_t words[8];
  TRUESUM_UNROLL
  for (int i = 0; i < 8; ++i) words[i] = i < 4 ? low.words[i] : high.words[i - 4];
  TRUESUM_UNROLL
  for (int i = 0; i < 6; ++i) words[i] = (skip & 8) != 0 ? words[i + 2] : words[i];
  TRUESUM_UNROLL
  for (int i = 0; i < 5; ++i) words[i] = (skip & 4) != 0 ? words[i + 1] : words[i];
  Vector v;
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) v.words[i] = __funnelshift_r(words[i], words[i + 1], skip * 8);
  return v;
}

// Stores a run: the consecutive vectors of a whole warp, whose first `head` elements lie before a
// 16-byte boundary. The threads trade elements, so that the run goes out as aligned vectors and
// only its two ends as single elements. There is no branch, so that several runs overlap.
template <class Element>
TRUESUM_INLINE void StoreRun(Element* to, int head, const Vector& v) {
  constexpr int kLast = kWarpThreads - 1;
  constexpr int kPerWord = kPerVector<Element> / 4;
  const int lane = static_cast<int>(threadIdx.x % kWarpThreads);
  // Lane i stores element i of the first vector if i is below `head`, and else of the last.
  const int from = lane < head ? 0 : kLast;
  uint32_t word = 0;
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t offered = __shfl_sync(kWholeWarp, v.words[i], from);
    if (lane / kPerWord == i) word = offered;
  }
  asm volatile(TRUESUM_IF("%2") "st.global.cs.u%3 [%0], %1; }" ::"l"(
                   to + ((from - lane) * kPerVector<Element> + lane)),
               "r"(word >> (lane % kPerWord * (32 / kPerWord))),
               "r"(static_cast<int>(lane < kPerVector<Element> && head != 0)), "n"(32 / kPerWord)
               : "memory");

  Vector next;
  TRUESUM_UNROLL
  for (int i = 0; i < 4; ++i) next.words[i] = __shfl_sync(kWholeWarp, v.words[i], lane + 1);
  const Vector joined = Straddling(v, next, head * sizeof(Element));
  asm volatile(TRUESUM_IF("%5") "st.global.cs.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(to + head),
               "r"(joined.words[0]), "r"(joined.words[1]), "r"(joined.words[2]),
               "r"(joined.words[3]), "r"(static_cast<int>(lane != kLast || head == 0))
               : "memory");
}

// Returns whether the whole warp is here, with the addresses of consecutive vectors.
TRUESUM_INLINE bool IsRun(const void* address) {
  if (__activemask() != kWholeWarp) return false;
  const uint64_t start = reinterpret_cast<uint64_t>(address) - threadIdx.x * sizeof(Vector);
  return Block::AllInWarp(start == __shfl_sync(kWholeWarp, start, 0));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_CUDA_H_
