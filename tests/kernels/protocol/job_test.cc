// How MakeJob divides a call. The GPU's layouts are checked here too, since that needs no GPU.

#include "kernels/protocol/job.h"

#include <gtest/gtest.h>

namespace truesum::test {
namespace {

// Calls check(layout, reduction, job) for the last rank of many teams, with many sizes.
template <class Check>
void ForEachJob(Kernel kernel, Check check) {
  alignas(Vector) static char buffer[1];  // MakeJob only computes addresses.
  for (const int ranks : {2, 3, 8, kMaxPeerRanks}) {
    for (const Layout& layout : {HostLayout(ranks), GpuLayout(ranks, 1, false),
                                 GpuLayout(ranks, 32, true), GpuLayout(ranks, kMaxBlocks, false)}) {
      Peers peers = {ranks - 1, layout, nullptr, {}, {}, nullptr};
      std::fill_n(peers.scratch, ranks, &buffer[0]);
      for (const Collective collective : {Collective::kAllReduce, Collective::kReduceScatter}) {
        for (int64_t count = 1; count < int64_t{1} << 33; count += count / 2 + 1) {
          Reduction reduction = {{Type::kBf16, ranks, 1, buffer, buffer, count},
                                 {collective, ranks, count},
                                 kernel,
                                 PushMode::kStore,
                                 /*large_staging=*/count % 2 == 0};
          std::fill_n(reduction.peer_inputs, ranks, &buffer[0]);
          std::fill_n(reduction.peer_outputs, ranks, &buffer[0]);
          SCOPED_TRACE(testing::Message()
                       << ranks << " ranks, " << layout.blocks << " blocks, count " << count);
          check(layout, reduction, MakeJob(peers, reduction));
          if (testing::Test::HasFailure()) return;
        }
      }
    }
  }
}

TEST(Jobs, SlicesFollowEachOtherAndCoverTheInput) {
  ForEachJob(Kernel::kPipeline, [](const Layout&, const Reduction& reduction, const Job& job) {
    const int ranks = reduction.shape.ranks;
    int64_t covered = 0;
    for (int owner = 0; owner < ranks; ++owner) {
      const PeerSlice& slice = job.slices[(owner + 1) % ranks];
      EXPECT_EQ(slice.input - reduction.sum.input, slice.bytes == 0 ? 0 : covered);
      EXPECT_LE(slice.bytes, job.slice_vectors * kVectorBytes);
      covered += slice.bytes;
    }
    EXPECT_EQ(covered, 2 * reduction.shape.input_elements());
  });
}

TEST(Jobs, TilesCoverASliceAndFitTheStagingBuffer) {
  ForEachJob(Kernel::kPipeline, [](const Layout& layout, const Reduction& reduction,
                                   const Job& job) {
    const Staging& staging = reduction.large_staging ? layout.large_staging : layout.small_staging;
    const int64_t tiles = int64_t{job.steps - 1} * job.blocks + job.blocks_in_last_step;
    EXPECT_EQ(tiles, DivideUp(job.slice_vectors, job.tile_vectors));
    EXPECT_LE(job.tile_vectors, job.slot_vectors);
    EXPECT_LE(sizeof(Vector) * job.blocks * kStagingSets * layout.ranks * job.slot_vectors,
              staging.bytes);
  });
}

// The direct kernel leaves out whatever a tile has beyond that.
TEST(Jobs, DirectTilesCoverASliceWithOneBatchForEachWarp) {
  ForEachJob(Kernel::kDirect, [](const Layout& layout, const Reduction&, const Job& job) {
    const int64_t tiles = int64_t{job.steps - 1} * job.blocks + job.blocks_in_last_step;
    EXPECT_EQ(tiles, DivideUp(job.slice_vectors, job.tile_vectors));
    EXPECT_LE(job.tile_vectors, job.block_threads / kWarpThreads * layout.tile_grain);
    EXPECT_LE(job.blocks, layout.blocks);
    EXPECT_LE(job.block_threads, kBlockThreads);
    EXPECT_GE(job.block_threads, 2 * kWarpThreads);
  });
}

TEST(Jobs, ASliceThatFitsTheLamportBuffersGetsOneTileForEachBlock) {
  ForEachJob(Kernel::kOneShot,
             [](const Layout& layout, const Reduction& reduction, const Job& job) {
               if (reduction.shape.count * 2 > LamportBytes(layout)) return;
               EXPECT_EQ(job.blocks, DivideUp(job.slice_vectors, job.tile_vectors));
               EXPECT_LE(job.blocks, layout.blocks);
               EXPECT_LE(job.tile_vectors, layout.lamport_slot_vectors);
             });
}

}  // namespace
}  // namespace truesum::test
