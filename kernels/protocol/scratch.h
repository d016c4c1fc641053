// The memory that a rank shares with its peers (its scratch) and with its host (its status page).
//
// Scratch holds a Control, the Lamport buffers and the small staging buffer. The last two are
// divided among the blocks, since a block talks only to the blocks of its own number on the other
// ranks. Each block counts its rounds and steps in memory, so that a replayed graph never has stale
// numbers.
//
// Scratch may be a shared host buffer. Its Control then only takes what peers write, and is called
// the inbox. The rank keeps the rest in a second Control, in its GPU's memory.

#ifndef TRUESUM_KERNELS_PROTOCOL_SCRATCH_H_
#define TRUESUM_KERNELS_PROTOCOL_SCRATCH_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/arithmetic/types.h"
#include "kernels/machine/portable.h"

namespace truesum {

constexpr int kMaxPeerRanks = 16;
constexpr int kMaxBlocks = 128;
constexpr int kBlockThreads = 512;
constexpr int kLamportSets = 3;
constexpr int kHostLamportSets = 8;
constexpr int kStagingSets = 4;

// A thread takes this many vectors of each slice at once, to have about eight loads in flight.
constexpr int BatchRows(int ranks) { return ranks <= 2 ? 4 : (ranks <= 4 ? 2 : 1); }

// An empty slot of a Lamport buffer holds this word. It is made of NaNs, which senders turn into
// other NaNs.
constexpr uint32_t kSentinel = 0xFFFFFFFF;

// Before ranks add to a slot of a staging buffer atomically, it holds this word.
constexpr uint32_t kEmptyAtomicSlot = InfoOf(Type::kBf16).identity_word;

// A signature holds what the ranks of a call must agree on, in the low bits of each word.
constexpr int kSignatureBits = 48;
struct Signature {
  uint64_t words[2];
};

// The first word is the call's count, and this is the second.
constexpr int kPlaceBits = 24;
struct SignatureKind {
  uint64_t collective : 2;
  uint64_t op : 3;
  uint64_t type : 3;
  uint64_t last_block : 7;
  uint64_t large_staging : 1;
  uint64_t skipped : 7;
  uint64_t layer : 1;
  // This names a place in shared buffers, or else has the root, or describes a layer.
  uint64_t place : kPlaceBits;
  uint64_t left_to_the_kernels : 64 - kSignatureBits;
};
static_assert(sizeof(SignatureKind) == sizeof(uint64_t) && kMaxBlocks <= 128 && kTypeCount <= 8);

TRUESUM_INLINE SignatureKind KindOf(const Signature& signature) {
  SignatureKind kind = {};
  memcpy(&kind, &signature.words[1], sizeof kind);
  return kind;
}

TRUESUM_INLINE Signature MakeSignature(uint64_t count, SignatureKind kind) {
  Signature signature = {{count, 0}};
  memcpy(&signature.words[1], &kind, sizeof kind);
  return signature;
}

// The plugin's self-test sums these. Each of its calls reads the input from one vector further on.
struct Probe {
  static constexpr int kElements = 1024;
  static constexpr int kMostCalls = kHostLamportSets + 2;

  uint16_t input[kElements + kMostCalls * kPerVector<uint16_t>];
  uint16_t sums[kMostCalls][kElements];
};

struct Control {
  // This stays set once any thread of the rank has given up, as the protocol's state is then lost.
  alignas(8) uint32_t failed;
  uint32_t calls;
  // Each word has a bit for every block of a group that has handed over its tile; see one_shot.h.
  uint32_t handed_over[kMaxBlocks];
  // For each block and set in host memory, this says what it has filled; see host_slots.h.
  uint32_t host_slots_filled[kMaxBlocks][kHostLamportSets];
  uint32_t blocks_arrived;  // See group_shots.h, also for the digests.
  // These go by the call's parity and the peer's distance.
  alignas(128) Signature posted[2][kMaxPeerRanks];
  uint64_t digests[2][kMaxPeerRanks][2];
  alignas(128) Probe probe;
  // All of these start at the same, arbitrary value.
  alignas(128) struct Counters {
    uint32_t rounds[kMaxBlocks];
    uint32_t steps[kMaxBlocks];
    alignas(128) uint32_t flags[kMaxBlocks][32];
    uint64_t openings[kMaxBlocks][kMaxPeerRanks];
    uint32_t scaled_calls[kMaxBlocks];
    alignas(128) uint64_t scalars[kMaxBlocks][2][kMaxPeerRanks];
  } counters;
};

// The status page lies in host memory. Kernels touch it only after a long wait. Arrays go by
// distance.
struct StatusPage {
  uint32_t stop;                    // The host sets this to make the kernels give up.
  uint32_t waiting[kMaxPeerRanks];  // A kernel sets this to a nonzero number that names its call.
  uint32_t mismatched[kMaxPeerRanks];
  Signature mine[kMaxPeerRanks];
  Signature theirs[kMaxPeerRanks];
};

// The part of scratch that the pipeline streams through.
struct Staging {
  int blocks;
  uint32_t slot_vectors;             // A block has kStagingSets x `ranks` such slots.
  uint32_t all_reduce_tile_vectors;  // This is at most a slot, as is the next.
  uint32_t scatter_tile_vectors;
  size_t bytes;
};

// The sizes in a team's scratch, the same on all its ranks.
struct Layout {
  int ranks;
  int blocks;
  int tile_grain;  // A warp takes this many vectors at once.
  bool in_host_memory;
  bool crowds_cache;              // Many blocks of several ranks stream through one cache.
  uint32_t lamport_slot_vectors;  // A block has `ranks` such slots in each set.
  size_t staging_offset;          // The small staging buffer lies here, and ends the scratch.
  size_t bytes;
  // The large one is faster. It is a separate allocation, which a team may get later or never.
  Staging small_staging;
  Staging large_staging;
};

constexpr size_t kLamportOffset = size_t{128} << 10;
static_assert(sizeof(Control) <= kLamportOffset);

// `shared_gpu` says that several of the ranks are on one GPU, and so share its cache.
Layout GpuLayout(int ranks, int blocks, bool shared_gpu);
Layout HostLayout(int ranks);
// A step of the pipeline moves about `step_bytes` of input. There is no large staging buffer,
// so the small one has room for a vector of each of so many `addends` in all.
Layout HostBufferLayout(int ranks, int blocks, bool gpu, size_t step_bytes, int addends = 0);
// For a node's part in sums across nodes. Its staging buffer has at least `staging_bytes`, and its
// Lamport buffers are only enough for set-up.
Layout NodeLayout(int ranks, int blocks, bool gpu, bool in_host_memory, size_t staging_bytes);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_SCRATCH_H_
