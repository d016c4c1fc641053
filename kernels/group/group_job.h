// Several short sums of a group as one job in peer memory; see group_shot.h.

#ifndef TRUESUM_KERNELS_GROUP_GROUP_JOB_H_
#define TRUESUM_KERNELS_GROUP_GROUP_JOB_H_

#include "kernels/protocol/job.h"

namespace truesum {

// An unscaled sum of one shot. The group's outputs count as one, in whole vectors.
struct GroupedSum {
  const char* input;
  char* output;   // It is null if this rank receives nothing.
  uint64_t kind;  // The second word of its signature. The first is its count.
  uint64_t count : 24;
  uint64_t first_vector : 16;
  uint64_t lone_tile_vectors : 16;  // Those of its own kernel.
  uint64_t type : 3;
  uint64_t gathers : 1;
  uint64_t mean : 1;
};

struct GroupJob {
  static constexpr int kMostSums = 100;  // So the job fits a kernel's 4 KiB of parameters.
  static constexpr uint32_t kMostVectors = UINT16_MAX;

  // This has what a PeerSync needs, and the blocks, tiles and slots of all the outputs together.
  Job whole;
  uint64_t digest;  // Of the sums' signatures.
  int count;
  GroupedSum sums[kMostSums];
};
static_assert(sizeof(GroupJob) <= 4096);

// These follow the Control in a rank's scratch, and start as zeros.
struct GroupWords {
  // By the call's parity and the peer's distance. Each word has the call's number, and half a
  // digest.
  uint64_t digests[2][kMaxPeerRanks][2];
  uint32_t blocks_arrived;
};
constexpr size_t kGroupWordsOffset = sizeof(Control);
static_assert(kGroupWordsOffset + sizeof(GroupWords) <= kLamportOffset);

}  // namespace truesum

#endif  // TRUESUM_KERNELS_GROUP_GROUP_JOB_H_
