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
          Reduction reduction = {kernel,
                                 Deposit::kStore,
                                 Type::kBf16,
                                 {collective, ranks, count},
                                 /*large_window=*/count % 2 == 0,
                                 kMaxBlocks,
                                 1,
                                 {},
                                 {},
                                 {}};
          std::fill_n(reduction.send, ranks, &buffer[0]);
          std::fill_n(reduction.recv, ranks, &buffer[0]);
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
    const auto* input = static_cast<const uint16_t*>(reduction.send[ranks - 1]);
    int64_t covered = 0;
    for (int owner = 0; owner < ranks; ++owner) {
      const Share& share = job.shares[(owner + 1) % ranks];
      EXPECT_EQ(share.input, input + (share.elements == 0 ? 0 : covered));
      EXPECT_LE(share.elements, job.slice_vectors * kPerVector<uint16_t>);
      covered += share.elements;
    }
    EXPECT_EQ(covered, reduction.shape.input_elements());
  });
}

TEST(Jobs, TilesCoverASliceAndFitTheWindow) {
  ForEachJob(
      Kernel::kPipeline, [](const Layout& layout, const Reduction& reduction, const Job& job) {
        const Window& window = reduction.large_window ? layout.large_window : layout.small_window;
        const int64_t tiles = int64_t{job.steps - 1} * job.blocks + job.blocks_in_last_step;
        EXPECT_EQ(tiles, DivideUp(job.slice_vectors, job.tile_vectors));
        EXPECT_LE(job.tile_vectors, job.slot_vectors);
        EXPECT_LE(sizeof(Vector) * job.blocks * kWindowSets * layout.ranks * job.slot_vectors,
                  window.bytes);
      });
}

// The brief kernel leaves out whatever a tile has beyond that.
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

TEST(Jobs, ASliceThatFitsTheMailboxesGetsOneTileForEachBlock) {
  ForEachJob(Kernel::kOneShot,
             [](const Layout& layout, const Reduction& reduction, const Job& job) {
               if (reduction.shape.count * 2 > MailboxBytes(layout)) return;
               EXPECT_EQ(job.blocks, DivideUp(job.slice_vectors, job.tile_vectors));
               EXPECT_LE(job.blocks, layout.blocks);
               EXPECT_LE(job.tile_vectors, layout.mail_slot_vectors);
             });
}

}  // namespace
}  // namespace truesum::test
