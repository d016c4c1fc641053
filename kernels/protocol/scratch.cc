#include "kernels/protocol/scratch.h"

#include <algorithm>

namespace truesum {
namespace {

size_t WindowBytes(int ranks, int blocks, size_t slot_vectors) {
  return sizeof(Vector) * kWindowSets * ranks * blocks * slot_vectors;
}

Window MakeWindow(int ranks, int blocks, size_t slot_vectors) {
  const auto vectors = static_cast<uint32_t>(slot_vectors);
  return {blocks, vectors, vectors, WindowBytes(ranks, blocks, slot_vectors)};
}

Window GpuWindow(const Layout& layout, size_t most_bytes, bool shared_gpu) {
  constexpr size_t kWorkerWarps = kBlockThreads / kWarpThreads - 1;
  const size_t all_batches = most_bytes / WindowBytes(layout.ranks, 1, layout.tile_grain);
  const int blocks = std::min(layout.blocks, static_cast<int>(all_batches));

  // Two batches a warp make a step long enough to hide its fence. More overflow the cache.
  size_t batches = std::min(all_batches / blocks, 2 * kWorkerWarps);
  if (batches > kWorkerWarps) batches -= batches % kWorkerWarps;
  Window window = MakeWindow(layout.ranks, blocks, batches * layout.tile_grain);
  // An all-reduce has twice the traffic, and the windows of all ranks must stay in the one cache.
  if (shared_gpu) {
    window.all_reduce_tile_vectors = std::min(batches, kWorkerWarps) * layout.tile_grain;
  }
  return window;
}

Layout WithMail(Layout layout, size_t mail_bytes) {
  // Slots begin on cache lines.
  const int sets = layout.board ? kBoardSets : kMailSets;
  const size_t mail_slot =
      mail_bytes / (sizeof(Vector) * layout.blocks * sets * layout.ranks) / 8 * 8;
  layout.mail_slot_vectors = static_cast<uint32_t>(mail_slot);
  layout.window_offset = kMailOffset + mail_bytes;
  layout.bytes = layout.window_offset + layout.small_window.bytes;
  return layout;
}

}  // namespace

Layout GpuLayout(int ranks, int blocks, bool shared_gpu) {
  constexpr size_t kMailBytes = size_t{12} << 20;
  constexpr size_t kFirstBytes = size_t{14} << 20;
  constexpr size_t kLargeWindowBytes = size_t{32} << 20;
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = blocks;
  layout.tile_grain = kWarpThreads * BatchRows(ranks);
  layout.small_window = GpuWindow(layout, kFirstBytes - kMailOffset - kMailBytes, shared_gpu);
  layout.large_window = GpuWindow(layout, kLargeWindowBytes, shared_gpu);
  return WithMail(layout, kMailBytes);
}

Layout HostLayout(int ranks) {
  constexpr int64_t kStepVectors = 4096;
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = 1;
  layout.tile_grain = 8;
  layout.small_window = MakeWindow(ranks, 1, RoundUp(kStepVectors / 4 / ranks, layout.tile_grain));
  layout.large_window = MakeWindow(ranks, 1, RoundUp(kStepVectors / ranks, layout.tile_grain));
  return WithMail(layout, size_t{192} << 10);
}

Layout BoardLayout(int ranks, int blocks, bool gpu, size_t step_bytes) {
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = blocks;
  layout.board = true;
  layout.tile_grain = gpu ? kWarpThreads * BatchRows(ranks) : 8;
  const size_t batches = step_bytes / (sizeof(Vector) * ranks * blocks * layout.tile_grain);
  layout.small_window = MakeWindow(ranks, blocks, std::max<size_t>(batches, 1) * layout.tile_grain);
  return WithMail(layout, gpu ? size_t{2} << 20 : size_t{128} << 10);
}

Layout StagingLayout(int ranks, int blocks, bool gpu, bool board, size_t staging_bytes) {
  // A board's window has a step in each of its sets, and rounds that down to whole batches.
  const size_t batch_bytes = sizeof(Vector) * ranks * blocks * kWarpThreads * BatchRows(ranks);
  Layout layout = BoardLayout(ranks, blocks, gpu, staging_bytes / kWindowSets + batch_bytes);
  layout.board = board;
  return WithMail(layout, gpu ? size_t{1} << 20 : size_t{128} << 10);
}

}  // namespace truesum
