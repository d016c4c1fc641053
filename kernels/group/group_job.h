// Several sums of a group as one job inside a node; see group_shots.h.

#ifndef TRUESUM_KERNELS_GROUP_GROUP_JOB_H_
#define TRUESUM_KERNELS_GROUP_GROUP_JOB_H_

#include "kernels/protocol/variants.h"

namespace truesum {

// A sum whose own kernel would take one shot or two. The slices of a group's sums lie end to end,
// in whole vectors.
struct GroupedSum {
  static constexpr int64_t kMostElements = (1 << 23) - 1;

  const char* input;
  char* output;  // It is null if this rank receives nothing.
  uint64_t count : 23;
  uint64_t first_vector : 18;
  uint64_t two_shots : 1;
  uint64_t two_shots_alone : 1;
  uint64_t mean : 1;
  // These are as in its SignatureKind.
  uint64_t collective : 2;
  uint64_t op : 3;
  uint64_t type : 3;
  uint64_t skipped : 7;
  uint64_t root : 4;
};

template <class Whole>
struct GroupJobOf {
  static constexpr int kMostSums = 128;  // So the job fits a kernel's 4 KiB of parameters.
  static constexpr int64_t kMostVectors = (1 << 18) - 1;

  // This is the job of one shot over all the slices. It has the divisor of those sums that are
  // means, and a signature with the fields that GroupedSum lacks. Its scalar, if any, is every
  // sum's.
  Whole whole;
  uint64_t digest;  // Of the sums' signatures.
  int count;
  int most_blocks;  // Of each sum's own kernel.
  GroupedSum sums[kMostSums];
};
using GroupJob = GroupJobOf<Job>;
static_assert(sizeof(GroupJob) <= 4096 && kMaxPeerRanks <= 16);

// A group finds its own way through the tensors, so it takes only a row's type and scaling.
constexpr bool ServesGroups(int variant) {
  const Variant& row = kVariants[variant];
  return row.Has(Kernel::kOneShot) && row.assumes != Regularity::kExactFit;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_GROUP_GROUP_JOB_H_
