// The linear layer's plans: the chosen ones fit the GPU, and all kernels give the same bits.

#include "kernels/linear/launch.h"
#include "tests/ops/fixture.h"
#include "tests/ops/layer.h"

namespace truesum::test {
namespace {

namespace linear = ops::linear;

ops::LinearJob JobOf(truesum_type type, const LayerShape& shape, bool separate) {
  ops::LinearJob job = {};
  job.type = type == TRUESUM_BF16 ? Type::kBf16 : Type::kFp16;
  job.separate = separate;
  job.segments = static_cast<int>(shape.segments);
  job.depth = static_cast<int64_t>(shape.depth);
  job.rows = static_cast<int64_t>(shape.rows);
  job.columns = static_cast<int64_t>(shape.columns);
  return job;
}

TEST(LinearPlans, SeededOnesFitHopper) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    const auto size = [&](uint64_t i, int bits) {
      return 1 + Hash(seed, 0, i) % (uint64_t{2} << Hash(seed, 1, i) % bits);
    };
    const LayerShape shape = {size(0, 14), size(1, 16), size(2, 4), size(3, 8) * (8 << seed % 4)};
    const ops::LinearJob job = JobOf(TRUESUM_BF16, shape, seed % 3 == 0);
    const linear::Gpu gpu = {9, 2 + static_cast<int>(size(4, 8))};
    const auto plan = std::get<linear::HopperPlan>(linear::ChoosePlan(job, gpu));
    SCOPED_TRACE(seed);
    ASSERT_TRUE(linear::FitsRegisters(plan.rows, job.sums()));
    ASSERT_LE(plan.shared_bytes(), linear::kHopperSharedBytes);
    ASSERT_GE(plan.stages, 2);  // A stage is released only once the next is being multiplied.
    ASSERT_LE(plan.stages, linear::kMostStages);
    ASSERT_TRUE(plan.chunks == 1 || job.depth % linear::kChunkElements == 0);
    ASSERT_GE(plan.clusters, 1);
    ASSERT_LE(plan.clusters, linear::CountTiles(job, plan.cluster_rows(), plan.cluster_columns()));
  }
}

TEST(LinearPlans, UseWarpsOnOtherGpusAndForOddSegments) {
  const auto uses_warps = [](int major, size_t depth) {
    return std::holds_alternative<linear::WarpPlan>(
        linear::ChoosePlan(JobOf(TRUESUM_BF16, {64, 64, 2, depth}, false), {major, 100}));
  };
  for (const int major : {8, 10, 12}) EXPECT_TRUE(uses_warps(major, 64));
  for (const size_t depth : {0, 4, 63}) EXPECT_TRUE(uses_warps(9, depth));
  EXPECT_FALSE(uses_warps(9, 72));
}

TEST(LinearPlans, TilesCoverTheOutputOnce) {
  const ops::LinearJob job = JobOf(TRUESUM_BF16, {5000, 300, 3, 8}, true);
  const linear::Tiling tiles(job, 192, 128);
  std::vector<int> visits(size_t{3} * 27 * 3);
  for (uint32_t tile = 0; tile < tiles.count(); ++tile) {
    const linear::Corner corner = tiles[tile];
    ++visits.at((corner.segment * int64_t{27} + corner.row / 192) * 3 + corner.column / 128);
  }
  EXPECT_EQ(visits, std::vector<int>(visits.size(), 1));
}

class LinearKernels : public OpsTest {
 protected:
  // Each height of a tile, with several widths and clusters. Few blocks take many tiles each.
  static std::vector<linear::Plan> PlansFor(const ops::LinearJob& job, uint64_t seed) {
    std::vector<linear::Plan> plans(std::size(linear::kWarpShapes));
    for (size_t i = 0; i < plans.size(); ++i) plans[i] = linear::WarpPlan{static_cast<int>(i)};
    linear::Gpu gpu = {};
    CHECK_CUDA(cudaDeviceGetAttribute(&gpu.major, cudaDevAttrComputeCapabilityMajor, device()));
    if (!linear::SuitsHopper(job, gpu)) return plans;
    for (const int rows : linear::kHopperRows) {
      if (!linear::FitsRegisters(rows, job.sums())) continue;
      const int widest = linear::MostGroups(rows, job.sums()) * linear::kGroupColumns;
      for (const int columns :
           {8 + 8 * static_cast<int>(Hash(seed, 0, rows) % (widest / 8)), 64, widest}) {
        const uint64_t random = Hash(seed, columns, rows);
        const linear::HopperPlan plan = {rows, columns, static_cast<linear::Shared>(random % 3)};
        gpu.multiprocessors = random / 6 % 2 == 0 ? 8 : 100;
        plans.emplace_back(linear::Completed(plan, job, gpu));
      }
    }
    return plans;
  }

  static void ExpectAllToAgree(const Layer& layer, uint64_t seed) {
    const GuardedBuffer x = Upload(layer.x);
    const GuardedBuffer weight = Upload(layer.weight);
    const GuardedBuffer bias = Upload(layer.bias);
    Elements expected;
    for (const bool separate : {true, false}) {
      if (!separate) expected = layer.Sum(expected);
      const GuardedBuffer y(device(), (separate ? layer.segments : 1) * layer.rows * layer.columns);
      ops::LinearJob job = JobOf(layer.type, layer, separate);
      job.x = x.data();
      job.weight = weight.data();
      job.bias = separate || layer.bias.empty() ? nullptr : bias.data();
      job.y = y.data();
      int index = 0;
      for (const linear::Plan& plan : PlansFor(job, seed)) {
        SCOPED_TRACE(testing::Message()
                     << layer << ", separate " << separate << ", plan " << index++);
        y.Poison();
        CHECK_CUDA(linear::Launch(job, plan, cudaStreamPerThread));
        if (expected.empty()) expected = y.Read();
        ASSERT_TRUE(SameBits(y.Read(), expected));
        ASSERT_TRUE(y.GuardsIntact());
      }
    }
  }
};

TEST_P(LinearKernels, AllGiveTheSameBits) {
  uint64_t seed = 0;
  for (const truesum_type type : kHalfTypes) {
    for (const Values values : kAllValues) {
      for (const LayerShape& shape : {LayerShape{270, 136, 3, 72},
                                      {33, 201, 9, 576},
                                      {130, 131, 2, 21},
                                      {5, 40, 1, 8},
                                      {3, 24, 5, 256}}) {
        ++seed;
        ExpectAllToAgree(Layer(type, shape, values, seed), seed);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, LinearKernels, testing::Values(0));

}  // namespace
}  // namespace truesum::test
