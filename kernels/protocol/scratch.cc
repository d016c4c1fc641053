#include "kernels/protocol/scratch.h"

#include <algorithm>

namespace truesum {
namespace {

size_t StagingBytes(int ranks, int blocks, size_t slot_vectors) {
  return sizeof(Vector) * kStagingSets * ranks * blocks * slot_vectors;
}

Staging MakeStaging(int ranks, int blocks, size_t slot_vectors) {
  const auto vectors = static_cast<uint32_t>(slot_vectors);
  return {blocks, vectors, vectors, vectors, StagingBytes(ranks, blocks, slot_vectors)};
}

Staging GpuStaging(const Layout& layout, size_t most_bytes, bool shared_gpu) {
  constexpr size_t kWorkerWarps = kBlockThreads / kWarpThreads - 1;
  const size_t all_batches = most_bytes / StagingBytes(layout.ranks, 1, layout.tile_grain);
  const int blocks = std::min(layout.blocks, static_cast<int>(all_batches));

  // Two batches a warp make a step long enough to hide its fence. On many blocks, more overflow the
  // cache. Few blocks take more, since a multiprocessor is idle at the start of each step.
  const int room = shared_gpu ? 32768 / layout.ranks : 8192;  // For a batch in each slot of a set.
  const int wanted = std::clamp(room / (layout.ranks * layout.blocks * layout.tile_grain), 1, 16);
  size_t batches = std::min<size_t>(all_batches / blocks, std::max(wanted, 2) * kWorkerWarps);
  if (batches > kWorkerWarps) batches -= batches % kWorkerWarps;
  Staging staging = MakeStaging(layout.ranks, blocks, batches * layout.tile_grain);
  // An all-reduce has twice the traffic, and the buffers of all ranks must stay in the one cache.
  if (shared_gpu) {
    staging.all_reduce_tile_vectors =
        std::min<size_t>(batches, wanted * kWorkerWarps) * layout.tile_grain;
  }
  return staging;
}

Layout WithLamport(Layout layout, size_t lamport_bytes) {
  // Slots begin on cache lines.
  const int sets = layout.in_host_memory ? kHostLamportSets : kLamportSets;
  const size_t lamport_slot =
      lamport_bytes / (sizeof(Vector) * layout.blocks * sets * layout.ranks) / 8 * 8;
  layout.lamport_slot_vectors = static_cast<uint32_t>(lamport_slot);
  layout.staging_offset = kLamportOffset + lamport_bytes;
  layout.bytes = layout.staging_offset + layout.small_staging.bytes;
  return layout;
}

}  // namespace

Layout GpuLayout(int ranks, int blocks, bool shared_gpu) {
  constexpr size_t kLamportBytes = size_t{12} << 20;
  constexpr size_t kFirstBytes = size_t{14} << 20;
  constexpr size_t kLargeStagingBytes = size_t{32} << 20;
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = blocks;
  layout.tile_grain = kWarpThreads * BatchRows(ranks);
  layout.crowds_cache = shared_gpu && ranks * blocks > 64;
  layout.small_staging =
      GpuStaging(layout, kFirstBytes - kLamportOffset - kLamportBytes, shared_gpu);
  layout.large_staging = GpuStaging(layout, kLargeStagingBytes, shared_gpu);
  return WithLamport(layout, kLamportBytes);
}

Layout HostLayout(int ranks) {
  constexpr int64_t kStepVectors = 4096;
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = 1;
  layout.tile_grain = 8;
  layout.small_staging =
      MakeStaging(ranks, 1, RoundUp(kStepVectors / 4 / ranks, layout.tile_grain));
  layout.large_staging = MakeStaging(ranks, 1, RoundUp(kStepVectors / ranks, layout.tile_grain));
  return WithLamport(layout, size_t{192} << 10);
}

Layout HostBufferLayout(int ranks, int blocks, bool gpu, size_t step_bytes, int addends) {
  Layout layout = {};
  layout.ranks = ranks;
  layout.blocks = blocks;
  layout.in_host_memory = true;
  layout.tile_grain = gpu ? kWarpThreads * BatchRows(ranks) : 8;
  const size_t batches = step_bytes / (sizeof(Vector) * ranks * blocks * layout.tile_grain);
  const size_t tile = std::max<size_t>(batches, 1) * layout.tile_grain;
  const size_t most_addends = RoundUp(addends / ranks, layout.tile_grain);
  Staging& staging = layout.small_staging;
  staging = MakeStaging(ranks, blocks, std::max(tile, most_addends));
  staging.all_reduce_tile_vectors = staging.scatter_tile_vectors = tile;
  return WithLamport(layout, gpu ? size_t{2} << 20 : size_t{128} << 10);
}

Layout NodeLayout(int ranks, int blocks, bool gpu, bool in_host_memory, size_t staging_bytes) {
  // A staging buffer in host memory has a step in each of its sets, and rounds that down to whole
  // batches.
  const size_t batch_bytes = sizeof(Vector) * ranks * blocks * kWarpThreads * BatchRows(ranks);
  Layout layout = HostBufferLayout(ranks, blocks, gpu, staging_bytes / kStagingSets + batch_bytes);
  layout.in_host_memory = in_host_memory;
  return WithLamport(layout, gpu ? size_t{1} << 20 : size_t{128} << 10);
}

}  // namespace truesum
