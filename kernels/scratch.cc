#include "kernels/scratch.h"

#include <algorithm>

namespace truesum {
namespace {

size_t WindowBytesPerSlotVector(const Layout& layout) {
  return sizeof(Vector) * layout.blocks * kWindowSets * layout.ranks;
}

Layout Divide(Layout layout, size_t mail_bytes, size_t window_slot_vectors) {
  // Slots begin on cache lines.
  const size_t mail_slot =
      mail_bytes / (sizeof(Vector) * layout.blocks * kMailSets * layout.ranks) / 8 * 8;
  layout.mail_slot_vectors = static_cast<uint32_t>(mail_slot);
  layout.window_slot_vectors = static_cast<uint32_t>(window_slot_vectors);
  layout.all_reduce_tile_vectors = layout.window_slot_vectors;
  layout.window_offset = kMailOffset + mail_bytes;
  layout.bytes = layout.window_offset + window_slot_vectors * WindowBytesPerSlotVector(layout);
  return layout;
}

}  // namespace

Layout GpuLayout(int ranks, int blocks, bool shared_gpu) {
  constexpr size_t kMailBytes = size_t{12} << 20;
  constexpr size_t kMaxWindowBytes = size_t{32} << 20;
  constexpr size_t kWorkerWarps = kBlockThreads / kWarpThreads - 1;
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = blocks;
  layout.tile_grain = kWarpThreads * BatchRows(ranks);

  // Two batches a warp make a step long enough to hide its fence. More overflow the cache.
  const size_t fitting = kMaxWindowBytes / (WindowBytesPerSlotVector(layout) * layout.tile_grain);
  size_t batches = std::min(fitting, 2 * kWorkerWarps);
  if (batches > kWorkerWarps) batches -= batches % kWorkerWarps;
  layout = Divide(layout, kMailBytes, batches * layout.tile_grain);
  // An all-reduce has twice the traffic, and the windows of all ranks must stay in the one cache.
  if (shared_gpu)
    layout.all_reduce_tile_vectors = std::min(batches, kWorkerWarps) * layout.tile_grain;
  return layout;
}

Layout HostLayout(int ranks) {
  constexpr int64_t kStepVectors = 4096;
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = 1;
  layout.tile_grain = 8;
  return Divide(layout, size_t{192} << 10, RoundUp(kStepVectors / ranks, layout.tile_grain));
}

}  // namespace truesum
