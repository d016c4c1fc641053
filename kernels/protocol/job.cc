#include "kernels/protocol/job.h"

#include <algorithm>

namespace truesum {
namespace {

// Gives each block one tile. Small tiles on many blocks finish soonest.
void ShareForMail(const Layout& layout, Job* job) {
  constexpr int64_t kMinTileVectors = 64;
  const int64_t tile = std::min<int64_t>(
      layout.mail_slot_vectors,
      std::max(kMinTileVectors,
               RoundUp(DivideUp(job->slice_vectors, layout.blocks), kWarpThreads)));
  job->tile_vectors = static_cast<uint32_t>(tile);
  job->blocks = static_cast<int>(DivideUp(job->slice_vectors, tile));
  // Where there is room, one more warp compares signatures while the others move data. A board
  // needs yet another, to empty it.
  const int64_t helpers = layout.board ? 2 * kWarpThreads : kWarpThreads;
  job->block_threads =
      static_cast<int>(std::min<int64_t>(kBlockThreads, RoundUp(tile, kWarpThreads) + helpers));
  job->slot_vectors = layout.mail_slot_vectors;
  // The block that stays sums its group's tiles in turn, which takes about a microsecond for each.
  job->group_blocks = static_cast<int>(std::min<int64_t>(8, DivideUp(1024, tile)));
}

// Deals tiles of at most `most` vectors to the blocks in turn, sized so that all blocks take the
// same number of steps.
void DealTiles(const Layout& layout, int64_t blocks, int64_t most, Job* job) {
  const int64_t steps = DivideUp(job->slice_vectors, blocks * most);
  const int64_t tile = RoundUp(DivideUp(job->slice_vectors, blocks * steps), layout.tile_grain);
  job->tile_vectors = static_cast<uint32_t>(tile);
  const int64_t tiles = DivideUp(job->slice_vectors, tile);
  job->blocks = static_cast<int>(std::min(blocks, tiles));
  job->steps = static_cast<int32_t>(DivideUp(tiles, job->blocks));
  job->blocks_in_last_step = static_cast<int>(tiles - int64_t{job->steps - 1} * job->blocks);
  job->full_batches =
      job->whole_vectors == job->slice_vectors && job->slice_vectors % layout.tile_grain == 0;
}

void ShareForPipeline(const Layout& layout, const Window& window, Job* job) {
  DealTiles(layout, std::min(layout.blocks, window.blocks),
            job->shape().gathers() ? window.all_reduce_tile_vectors : window.slot_vectors, job);
  job->block_threads = kBlockThreads;
  job->slot_vectors = window.slot_vectors;
}

// A tile has one batch for each warp, so that no step leaves warps idle. The handshake and the
// signatures take a warp each.
void ShareForDirect(const Layout& layout, Job* job) {
  DealTiles(layout, layout.blocks, int64_t{kBlockThreads / kWarpThreads} * layout.tile_grain, job);
  const int warps = static_cast<int>(job->tile_vectors) / layout.tile_grain;
  job->block_threads = std::max(warps, 2) * kWarpThreads;
}

}  // namespace

int64_t MailboxBytes(const Layout& layout) {
  return int64_t{layout.mail_slot_vectors} * layout.blocks * int64_t{sizeof(Vector)};
}

Job LinkJob(const Peers& peers) {
  Job job = {};
  job.ranks = peers.layout.ranks;
  job.alarm = peers.alarm;
  job.inbox = peers.scratch[peers.rank];
  for (int distance = 0; distance < job.ranks; ++distance) {
    char* scratch = peers.scratch[(peers.rank + distance) % job.ranks];
    job.shares[distance].scratch = distance == 0 && peers.layout.board ? peers.control : scratch;
    job.windows[distance] = reinterpret_cast<Vector*>(scratch + peers.layout.window_offset);
  }
  return job;
}

Job MakeJob(const Peers& peers, const Reduction& reduction) {
  const Shape& shape = reduction.shape;
  const int64_t element_bytes = InfoOf(reduction.type).element_bytes;
  const int64_t vector_elements = int64_t{sizeof(Vector)} / element_bytes;
  // Where no sum travels, each rank computes the whole of its own output.
  const bool divided =
      shape.gathers() && reduction.kernel != Kernel::kOneShot && !reduction.reads_all;
  const bool direct = reduction.kernel == Kernel::kDirect;

  Job job = LinkJob(peers);
  job.kernel = reduction.kernel;
  job.deposit = reduction.deposit;
  job.collective = shape.collective;
  job.type = reduction.type;
  job.divisor = MakeDivisor(reduction.divisor);
  job.signature = reduction.signature;
  job.receives = shape.Receives(peers.rank);
  job.writes_to_peers = direct && divided;
  job.releases_next_kernel = reduction.releases_next_kernel;
  job.scaled = reduction.scaled;
  job.SetScalar(reduction.scalar);
  const int64_t scale = job.general() ? element_bytes : 1;
  job.count = shape.count * scale;
  // A rank that receives nothing may have no output, so its input stands in for one.
  job.whole_output =
      job.receives ? reduction.recv[peers.rank] : const_cast<void*>(reduction.send[peers.rank]);
  job.slice_vectors = DivideUp(shape.count, vector_elements);
  // The slices of an output begin on cache lines, if the buffers do.
  if (divided) job.slice_vectors = RoundUp(DivideUp(job.slice_vectors, shape.ranks), 8);

  uintptr_t address_bits = 0;
  job.whole_vectors = job.slice_vectors;
  for (int distance = 0; distance < shape.ranks; ++distance) {
    const int peer = (peers.rank + distance) % shape.ranks;
    const int owner = direct ? peers.rank : peer;
    Slice slice = divided ? shape.SliceOf(owner, job.slice_vectors * vector_elements)
                          : Slice{shape.InputOffsetOf(owner), 0, shape.count};
    if (slice.elements == 0) slice = {};  // The end of a buffer may be aligned unlike its start.
    const auto* input = static_cast<const char*>(reduction.send[direct ? peer : peers.rank]);
    auto* output =
        static_cast<char*>(job.writes_to_peers ? reduction.recv[peer] : job.whole_output);
    input += slice.input_offset * element_bytes;
    output += slice.output_offset * element_bytes;
    job.shares[distance] = {job.shares[distance].scratch, input, output, slice.elements * scale};
    if (reduction.large_window)
      job.windows[distance] = reinterpret_cast<Vector*>(peers.large_windows[peer]);
    address_bits |= reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output);
    job.whole_vectors = std::min(job.whole_vectors, slice.elements / vector_elements);
  }
  std::fill(job.shares + shape.ranks, job.shares + kMaxPeerRanks, job.shares[0]);
  job.aligned = address_bits % sizeof(Vector) == 0;
  if (job.general() && !job.aligned) job.whole_vectors = 0;  // See kHasShiftedFit.

  Layout allowed = peers.layout;
  allowed.blocks = std::min(allowed.blocks, reduction.max_blocks);
  if (job.by_mail()) {
    ShareForMail(allowed, &job);
  } else if (direct) {
    ShareForDirect(allowed, &job);
  } else {
    ShareForPipeline(allowed, reduction.large_window ? allowed.large_window : allowed.small_window,
                     &job);
  }
  return job;
}

}  // namespace truesum
