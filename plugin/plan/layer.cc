#include "plugin/plan/layer.h"

namespace truesum {
namespace {

// One multiprocessor is slow to move a whole row, so a cluster shares it where blocks are left
// over.
int ClusterBlocksFor(const Plan& plan, const Call& call, int blocks) {
  const int chunks = call.norm.row_chunks();
  const int64_t rows = call.shape.count / call.norm.columns;
  for (int sharing = plan.cluster_blocks; sharing > 1; --sharing) {
    const int most_chunks =
        (sharing == 2 ? kBlockThreads : kLargeClustersBlockThreads) / kWarpThreads;
    if (rows * sharing <= blocks && chunks % sharing == 0 && chunks / sharing <= most_chunks)
      return sharing;
  }
  return 1;
}

std::optional<Choice> ChooseShots(const Plan& plan, const Call& call, int blocks, bool fuses) {
  // With a longer tile, the separate norm is quicker, since it has the whole GPU.
  constexpr int64_t kMostFusedVectors = 4 * int64_t{kBlockThreads};
  Layer layer;
  if (fuses) layer = {call.norm, ClusterBlocksFor(plan, call, blocks)};
  const auto bytes = static_cast<int64_t>(call.output_bytes());
  const int64_t tile = LayerTileFor(DivideUp(bytes, kVectorBytes), layer, blocks);
  if (fuses && tile > kMostFusedVectors) return {};

  // One shot sends each further addend to every peer, and two shots only to one.
  const int64_t each = call.addends;
  const int64_t room = LamportTileRoom(plan.layout, call.addends);
  // Ranks that share a GPU were measured to gain from two shots twice as soon as in a plain sum.
  const int64_t one_shot_bytes =
      plan.thresholds.one_shot_all_reduce / (plan.ranks_on_a_gpu > 2 ? 2 : 1);
  const bool two_shots = bytes * each * each > one_shot_bytes || tile > room;
  if (two_shots &&
      (bytes * each > plan.thresholds.two_shot || DivideUp(tile, call.shape.ranks) > room)) {
    return {};
  }
  Choice choice = {two_shots ? Algorithm::kTwoShot : Algorithm::kOneShot, blocks,
                   two_shots ? Kernel::kLayerTwoShot : Kernel::kLayerOneShot};
  if (fuses) choice.algorithm = Algorithm::kFusedNorm;
  choice.layer = layer;
  return choice;
}

}  // namespace

std::optional<Choice> ChooseLayerShots(const Plan& plan, const Call& call, int blocks) {
  if (plan.layout.in_host_memory || call.shape.collective != Collective::kAllReduce ||
      call.scaled())
    return {};
  if (call.has_norm() && call.norm.columns % kChunkColumns == 0) {
    if (const auto fused = ChooseShots(plan, call, blocks, /*fuses=*/true)) return fused;
  }
  return call.addends > 1 ? ChooseShots(plan, call, blocks, /*fuses=*/false) : std::nullopt;
}

}  // namespace truesum
