#include "kernels/protocol/job.h"

#include <algorithm>

namespace truesum {
namespace {

// Gives each block one tile.
void DivideForLamport(const Layout& layout, int64_t tile, Job* job) {
  job->tile_vectors = static_cast<uint32_t>(tile);
  job->blocks = static_cast<int>(DivideUp(job->slice_vectors, tile));
  // Where there is room, one more warp compares signatures while the others move data. A buffer in
  // host memory needs yet another, to empty it.
  const int64_t helpers = layout.in_host_memory ? 2 * kWarpThreads : kWarpThreads;
  job->block_threads =
      static_cast<int>(std::min<int64_t>(kBlockThreads, RoundUp(tile, kWarpThreads) + helpers));
  job->slot_vectors = layout.lamport_slot_vectors;
  // The block that stays sums its group's tiles in turn, which takes about a microsecond for each.
  job->group_blocks = static_cast<int>(std::min<int64_t>(8, DivideUp(1024, tile)));
}

// Deals tiles of at most `most` vectors to the blocks in turn, sized so that all blocks take the
// same number of steps.
void DealTiles(const Layout& layout, int64_t blocks, int64_t most, Job* job) {
  // Very many addends a rank leave a tile less room than a batch takes.
  const int64_t grain = most < layout.tile_grain ? 1 : layout.tile_grain;
  if (grain != layout.tile_grain) job->whole_vectors = 0;
  const int64_t steps = DivideUp(job->slice_vectors, blocks * (most / grain * grain));
  const int64_t tile = RoundUp(DivideUp(job->slice_vectors, blocks * steps), grain);
  job->tile_vectors = static_cast<uint32_t>(tile);
  const int64_t tiles = DivideUp(job->slice_vectors, tile);
  job->blocks = static_cast<int>(std::min(blocks, tiles));
  job->steps = static_cast<int32_t>(DivideUp(tiles, job->blocks));
  job->blocks_in_last_step = static_cast<int>(tiles - int64_t{job->steps - 1} * job->blocks);
  job->full_batches =
      job->whole_vectors == job->slice_vectors && job->slice_vectors % layout.tile_grain == 0;
}

void DivideForPipeline(const Layout& layout, const Staging& staging, Job* job) {
  const uint32_t tile =
      std::min(job->gathers ? staging.all_reduce_tile_vectors : staging.scatter_tile_vectors,
               staging.slot_vectors / job->operands.addends_per_rank);
  DealTiles(layout, std::min(layout.blocks, staging.blocks), tile, job);
  job->block_threads = kBlockThreads;
  job->slot_vectors = staging.slot_vectors;
  // Few blocks are bound by what their multiprocessors can send, and a discard is one more request.
  job->discards = layout.blocks > 4;
  job->mixes_stages = !layout.crowds_cache;
}

// A tile has one batch for each warp, so that no step leaves warps idle. The handshake and the
// signatures take a warp each.
void DivideForDirect(const Layout& layout, Job* job) {
  DealTiles(layout, layout.blocks, int64_t{kBlockThreads / kWarpThreads} * layout.tile_grain, job);
  const int warps = static_cast<int>(job->tile_vectors) / layout.tile_grain;
  job->block_threads = std::max(warps, 2) * kWarpThreads;
  // A long call gains little from an early start of the next, whose blocks may then be placed two
  // to a multiprocessor while others stay idle.
  constexpr int kManySteps = 8;
  if (job->steps >= kManySteps) job->releases_next_kernel = false;
}

}  // namespace

int64_t LamportTileRoom(const Layout& layout, int addends_per_rank) {
  return int64_t{layout.lamport_slot_vectors} / addends_per_rank / 8 * 8;
}

int64_t LamportBytes(const Layout& layout) {
  return int64_t{layout.lamport_slot_vectors} * layout.blocks * int64_t{sizeof(Vector)};
}

int64_t LayerTileFor(int64_t vectors, const Layer& layer, int blocks) {
  if (layer.norm.columns == 0) return LamportTileFor(vectors, blocks);
  const int64_t row = int64_t{layer.norm.row_chunks()} * kWarpThreads;
  return layer.cluster_blocks > 1 ? row / layer.cluster_blocks
                                  : row * DivideUp(vectors / row, blocks);
}

Job SyncJob(const Peers& peers) {
  Job job = {};
  job.ranks = peers.layout.ranks;
  job.rank = peers.rank;
  job.status_page = peers.status_page;
  job.inbox = peers.scratch[peers.rank];
  for (int distance = 0; distance < job.ranks; ++distance) {
    char* scratch = peers.scratch[(peers.rank + distance) % job.ranks];
    job.slices[distance].scratch =
        distance == 0 && peers.layout.in_host_memory ? peers.control : scratch;
    job.staging[distance] = reinterpret_cast<Vector*>(scratch + peers.layout.staging_offset);
  }
  return job;
}

Job MakeJob(const Peers& peers, const Reduction& reduction) {
  const Shape& shape = reduction.shape;
  const Sum& sum = reduction.sum;
  const int64_t element_bytes = InfoOf(sum.type).element_bytes;
  // Where no sum travels, each rank computes the whole of its own output.
  const bool layer = IsLayer(reduction.kernel);
  const bool divided =
      shape.gathers() && reduction.kernel != Kernel::kOneShot && !layer && !reduction.reads_all;
  const bool direct = reduction.kernel == Kernel::kDirect;
  const bool spares_root =
      reduction.spares_root && shape.rooted() && reduction.kernel == Kernel::kPipeline;
  const int idle = !spares_root ? shape.ranks : shape.ranks == 2 ? 1 - shape.root : shape.root;
  const int owners = shape.ranks - (spares_root ? 1 : 0);

  Job job = SyncJob(peers);
  job.SetSum(sum);
  job.kernel = reduction.kernel;
  job.push = reduction.push;
  job.gathers = shape.gathers() && owners > 1;
  job.idle_distance = spares_root ? (idle + shape.ranks - peers.rank) % shape.ranks : kMaxPeerRanks;
  job.sums_travel = job.gathers && !(shape.rooted() && shape.root == peers.rank);
  job.signature = reduction.signature;
  job.writes_to_peers = direct && divided;
  job.releases_next_kernel = reduction.releases_next_kernel;
  job.slice_vectors =
      divided ? DividedVectors(sum.bytes, owners) : DivideUp(sum.bytes, kVectorBytes);

  // A rank that receives nothing has no output, so its input stands in for one.
  char* own_output = job.receives ? sum.output : const_cast<char*>(sum.input);
  uintptr_t address_bits = sum.addends_per_rank > 1 ? sum.stride_bytes : 0;
  job.whole_vectors = job.slice_vectors;
  for (int distance = 0; distance < shape.ranks; ++distance) {
    const int peer = (peers.rank + distance) % shape.ranks;
    // An idle rank repeats the first slice.
    const int owner = direct ? peers.rank : peer < idle ? peer : peer == idle ? 0 : peer - 1;
    Slice slice = divided ? shape.SliceOf(owner, job.slice_vectors * kVectorBytes / element_bytes)
                          : Slice{shape.InputOffsetOf(owner), 0, shape.count};
    if (slice.elements == 0) slice = {};  // The end of a tensor may be aligned unlike its start.
    const bool remote = direct && distance != 0;
    PeerSlice& made = job.slices[distance];
    made.input =
        (remote ? reduction.peer_inputs[peer] : sum.input) + slice.input_offset * element_bytes;
    made.output = (remote && divided ? reduction.peer_outputs[peer] : own_output) +
                  slice.output_offset * element_bytes;
    made.bytes = slice.elements * element_bytes;
    if (reduction.large_staging)
      job.staging[distance] = reinterpret_cast<Vector*>(peers.large_staging[peer]);
    address_bits |=
        reinterpret_cast<uintptr_t>(made.input) | reinterpret_cast<uintptr_t>(made.output);
    job.whole_vectors = std::min(job.whole_vectors, made.bytes / kVectorBytes);
  }
  std::fill(job.slices + shape.ranks, job.slices + kMaxPeerRanks, job.slices[0]);
  job.aligned = address_bits % kVectorBytes == 0 && reduction.layer.norm.IsAligned();

  Layout allowed = peers.layout;
  allowed.blocks = std::min(allowed.blocks, reduction.max_blocks);
  if (layer) {
    job.layer = reduction.layer;
    const int64_t tile = LayerTileFor(job.slice_vectors, job.layer, allowed.blocks);
    DivideForLamport(allowed, tile, &job);
    if (job.layer.cluster_blocks > 2)
      job.block_threads = std::min(job.block_threads, kLargeClustersBlockThreads);
  } else if (job.uses_lamport()) {
    const int64_t tile = LamportTileFor(job.slice_vectors, allowed.blocks,
                                        LamportTileRoom(allowed, sum.addends_per_rank));
    DivideForLamport(allowed, tile, &job);
  } else if (direct) {
    DivideForDirect(allowed, &job);
  } else {
    DivideForPipeline(
        allowed, reduction.large_staging ? allowed.large_staging : allowed.small_staging, &job);
  }
  return job;
}

}  // namespace truesum
