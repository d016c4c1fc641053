#include "kernels/linear/plan.h"

#include <cmath>
#include <iterator>
#include <tuple>

namespace truesum::ops::linear {
namespace {

// The largest tile that the rows fill, and that leaves few multiprocessors idle.
WarpPlan ChooseWarpPlan(const LinearJob& job, const Gpu& gpu) {
  int index = std::size(kWarpShapes) - 1;
  for (; index > 0; --index) {
    const WarpShape& shape = kWarpShapes[index];
    const int64_t tiles = CountTiles(job, shape.rows, shape.columns);
    if (job.rows > kWarpShapes[index - 1].rows && 2 * tiles >= gpu.multiprocessors) break;
  }
  return {index};
}

// The time of limits that overlap: about the longest, and more where another comes close.
double Overlapped(double a, double b, double c = 0) {
  return std::sqrt(std::hypot(a * a, b * b, c * c));
}

// Estimates nanoseconds, less what all plans share. The constants fit timings of an H100. Amounts
// of data count in chunks of one row.
double Estimate(const HopperPlan& plan, const LinearJob& job) {
  const int64_t tiles = CountTiles(job, plan.cluster_rows(), plan.cluster_columns());
  const int64_t segments = job.separate ? 1 : job.segments;
  const int64_t in_segment = DivideUp(job.depth, kChunkElements);
  const double chunks = in_segment * segments;
  const double stages = DivideUp(in_segment, plan.chunks) * segments;
  const double groups = plan.groups();
  const double loaded = plan.x_rows + plan.columns;
  const double steps = groups * plan.rows;
  const bool paired = plan.shared != Shared::kNothing;

  const double in_shared_memory = groups * kGroupColumns + steps + loaded;
  const double multiply =
      chunks * std::max(1.08 * steps, 0.412 * in_shared_memory) + 51 * stages / groups;
  const double latency = 800 * chunks / (plan.chunks * (plan.stages - 1));
  const double by_threads = PieceBuffers(plan.rows) == 0        ? 9.94
                            : plan.columns % kGroupColumns != 0 ? 3.08
                                                                : 0;
  const double store = steps * (3.25 + by_threads);
  const double add = job.sums() ? job.segments * (439 + 1.33 * steps) : 0;
  const double block =
      DivideUp(tiles, plan.clusters) * (Overlapped(multiply, latency) + store + add);

  const double own = plan.shared == Shared::kX ? plan.columns : paired ? plan.x_rows : 0;
  const double from_l2 = tiles * chunks * (loaded + own);
  const double outputs = 1.0 * job.rows * job.columns * (job.separate ? job.segments : 1);
  const double elements = 1.0 * (job.rows + job.columns) * job.in_features() + outputs;
  const double time = Overlapped(block, from_l2 * (paired ? 0.0114 : 0.0025), 0.000624 * elements);
  // In a long kernel the blocks drift apart, and no longer meet in their reads of L2.
  return time + (paired ? 345 : 0) + 0.006 * from_l2 * time / (time + 145000);
}

HopperPlan ChooseHopperPlan(const LinearJob& job, const Gpu& gpu) {
  HopperPlan best = {};
  double least = INFINITY;
  for (const int rows : kHopperRows) {
    if (!FitsRegisters(rows, job.sums())) break;
    for (const int columns : {16, 24, 32, 48, 64, 96, 128, 192}) {
      if (columns > MostGroups(rows, job.sums()) * kGroupColumns) break;
      for (const Shared shared : {Shared::kNothing, Shared::kX, Shared::kWeight}) {
        const HopperPlan plan = Completed({rows, columns, shared}, job, gpu);
        const double time = Estimate(plan, job);
        if (time < least) std::tie(least, best) = std::pair(time, plan);
      }
    }
    if (rows >= job.rows) break;
  }
  return best;
}

}  // namespace

bool HasAlignedOperands(const LinearJob& job) {
  const uintptr_t offsets = reinterpret_cast<uintptr_t>(job.x) |
                            reinterpret_cast<uintptr_t>(job.weight) | job.depth * sizeof *job.x;
  return offsets % kVectorBytes == 0;
}

bool SuitsHopper(const LinearJob& job, const Gpu& gpu) {
  // The copy engine's coordinates have 32 bits, and so have the tiles' numbers.
  constexpr int64_t kMost = 1 << 30;
  return gpu.major == 9 && job.depth != 0 && HasAlignedOperands(job) &&
         std::max({job.rows, job.columns, job.in_features()}) <= kMost &&
         CountTiles(job, 8, 8) <= kMost;
}

HopperPlan Completed(HopperPlan plan, const LinearJob& job, const Gpu& gpu) {
  // Short kernels leave half the shared memory for the next kernel to start in.
  const bool is_short = plan.rows <= kPieceRows;
  const int room = is_short ? kHopperSharedBytes / 2 - 1024 : kHopperSharedBytes;
  plan.x_rows = static_cast<int>(std::min<int64_t>(plan.rows, job.rows));
  plan.chunks = 1;
  if (job.depth % kChunkElements == 0) {
    const int64_t chunks = job.depth / kChunkElements;
    const int most = std::max((is_short ? 25 << 10 : 40 << 10) / plan.loaded_bytes(), 1);
    plan.chunks = static_cast<int>(DivideUp(chunks, DivideUp(chunks, most)));
  }
  plan.stages = std::min((room - plan.shared_bytes()) / plan.stage_bytes(), kMostStages);
  plan.clusters = static_cast<int>(
      std::clamp<int64_t>(gpu.multiprocessors / plan.cluster_blocks(), 1,
                          CountTiles(job, plan.cluster_rows(), plan.cluster_columns())));
  constexpr int64_t kPrefetchedBytes = 16 << 20;
  const int64_t segments = job.separate ? job.segments : 1;
  const int64_t columns =
      std::min(job.columns * segments, int64_t{plan.clusters} * plan.cluster_columns());
  plan.prefetched_chunks = static_cast<int>(std::min(
      kPrefetchedBytes / kChunkBytes / columns, job.in_features() / segments / kChunkElements));
  return plan;
}

Plan ChoosePlan(const LinearJob& job, const Gpu& gpu) {
  if (!SuitsHopper(job, gpu)) return ChooseWarpPlan(job, gpu);
  // The search takes microseconds, and a model repeats a few shapes.
  using Key = std::tuple<int64_t, int64_t, int64_t, int, bool, int>;
  constexpr size_t kSlots = 61;
  thread_local std::pair<Key, HopperPlan> recent[kSlots];
  const Key key = {job.rows,     job.columns,  job.depth,
                   job.segments, job.separate, gpu.multiprocessors};
  auto& slot = recent[(job.rows + 7 * job.columns + 13 * job.depth + job.segments) % kSlots];
  if (slot.first != key) slot = {key, ChooseHopperPlan(job, gpu)};
  return slot.second;
}

}  // namespace truesum::ops::linear
