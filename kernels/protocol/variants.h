// The table of the kernels inside a node. Each row is the same source, compiled on the assumption
// that some facts hold of its job. All rows give the same bits and speak the same protocol, so the
// ranks of one call may run different ones.
//
// The last two rows take any type, and are the generic tier. The others are the specialised tier.
// One of those stays only while it is a tenth quicker than the row that would run in its place,
// or that row would lose to NCCL.

#ifndef TRUESUM_KERNELS_PROTOCOL_VARIANTS_H_
#define TRUESUM_KERNELS_PROTOCOL_VARIANTS_H_

#include <iterator>

#include "kernels/protocol/job.h"

namespace truesum {

// Each level includes those before it.
enum class Regularity : uint8_t {
  kAny,
  kAligned,  // All vectors are whole and aligned, and fill whole batches where those are used.
  // The rank count and the divisor are powers of two, and a thread has at most one vector of a
  // Lamport buffer. A short call spends its time on jumps, and this one needs few.
  kExactFit,
};

// A set of algorithms.
using Kernels = uint8_t;
constexpr Kernels Only(Kernel kernel) { return 1U << static_cast<int>(kernel); }
constexpr Kernels kPeerKernels = (1U << kPeerKernelCount) - 1;
constexpr Kernels kLayerKernels = Only(Kernel::kLayerOneShot) | Only(Kernel::kLayerTwoShot);
constexpr Kernels kPlainKernels = kPeerKernels & ~kLayerKernels;
constexpr Kernels kPipelineKernel = Only(Kernel::kPipeline);
constexpr Kernels kHostMemoryKernels = Only(Kernel::kHostLamport) | kPipelineKernel;

constexpr int kAnyAddends = 0;

// A specialised row is for peer memory, and for one type, scaling and number of addends a rank.
struct Variant {
  Type type;
  Regularity assumes;
  int most_ranks = 8;
  Kernels kernels = kPlainKernels;
  int addends_per_rank = 1;  // A row with several is only for the width of its most ranks.
  bool scaled = false;

  constexpr bool Has(Kernel kernel) const { return (kernels & Only(kernel)) != 0; }
  constexpr bool IsFor(int ranks) const {
    return ranks <= most_ranks && (addends_per_rank <= 1 || ranks > most_ranks / 2);
  }
};

// Of the rows that suit a job, the first is the quickest. Those with several addends are for a
// layer of 8 segments on 4 and 2 ranks.
inline constexpr Variant kVariants[] = {
    {Type::kBf16, Regularity::kExactFit, 8, kPeerKernels},
    {Type::kBf16, Regularity::kAny, kMaxPeerRanks},
    {Type::kBf16, Regularity::kAligned, 8, kPlainKernels & ~kPipelineKernel, 1, /*scaled=*/true},
    {Type::kBf16, Regularity::kAny, 8, kPipelineKernel, 1, /*scaled=*/true},
    {Type::kFp16, Regularity::kAligned, 8, kPeerKernels & ~kPipelineKernel},
    {Type::kFp16, Regularity::kAny, 8, kPipelineKernel},
    {Type::kFp32, Regularity::kAligned, 8, kPlainKernels & ~kPipelineKernel},
    {Type::kFp32, Regularity::kExactFit, 8, kPipelineKernel},
    {Type::kFp32, Regularity::kAny, 8, kPipelineKernel},
    {Type::kFp32, Regularity::kAny, 8, kPipelineKernel, 1, /*scaled=*/true},
    {Type::kBf16, Regularity::kAligned, 8, kLayerKernels},
    {Type::kBf16, Regularity::kExactFit, 4, kLayerKernels, 2},
    {Type::kBf16, Regularity::kExactFit, 2, kLayerKernels, 4},
    {Type::kBf16, Regularity::kAligned, 4, kLayerKernels, 2},
    {Type::kBf16, Regularity::kAligned, 2, kLayerKernels, 4},
    {Type::kBf16, Regularity::kAny, 4, kPipelineKernel, 2},
    {Type::kBf16, Regularity::kAny, 2, kPipelineKernel, 4},
    {{}, Regularity::kAny, kMaxPeerRanks, kPlainKernels | kHostMemoryKernels},
    {{}, Regularity::kAny, kMaxPeerRanks, kLayerKernels | kHostMemoryKernels, kAnyAddends},
};
constexpr int kVariantCount = std::size(kVariants);
constexpr int kGenericVariant = kVariantCount - 2;
constexpr int kAnyAddendsVariant = kVariantCount - 1;

enum class Tier : uint8_t { kSpecialised, kGeneric };
constexpr Tier TierOf(int variant) {
  return variant >= kGenericVariant ? Tier::kGeneric : Tier::kSpecialised;
}

inline Regularity RegularityOf(const Job& job) {
  const bool whole = job.uses_lamport() ? job.whole_vectors == job.slice_vectors : job.full_batches;
  if (!job.aligned || !whole) return Regularity::kAny;
  const bool powers = (job.ranks & (job.ranks - 1)) == 0 && job.operation.divisor.power_of_two;
  const bool one_pass =
      !job.uses_lamport() || job.tile_vectors <= static_cast<uint32_t>(job.block_threads);
  return powers && one_pass ? Regularity::kExactFit : Regularity::kAligned;
}

// Returns whether all that the row assumes holds of the job.
inline bool Suits(int variant, const Job& job) {
  const Variant& row = kVariants[variant];
  const int each = job.operands.addends_per_rank;
  const bool addends = row.addends_per_rank == kAnyAddends ? each > 1 || IsLayer(job.kernel)
                                                           : each == row.addends_per_rank;
  if (!addends || !row.Has(job.kernel_to_run())) return false;
  return TierOf(variant) == Tier::kGeneric ||
         (row.type == job.operation.type && row.scaled == job.operation.scaled &&
          row.IsFor(job.ranks) && !job.in_host_memory() && row.assumes <= RegularityOf(job));
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_PROTOCOL_VARIANTS_H_
