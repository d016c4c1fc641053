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
  return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

// Estimates nanoseconds, less what all plans share. The constants fit timings of an H100 on 400
// shapes. Amounts of data count in chunks of one row.
double Estimate(const HopperPlan& plan, const LinearJob& job) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t tiles = CountTiles(job, plan.cluster_rows(), plan.cluster_columns());
  const int summed = job.separate ? 1 : job.segments;
  const int64_t in_segment = DivideUp(job.depth, kChunkElements);
  const double chunks = real(in_segment * summed);
  const double stages = real(DivideUp(in_segment, plan.chunks) * summed);
  const int groups = plan.groups();
  const int loaded = plan.x_rows + plan.columns;
  const int multiplied = groups * plan.rows;

  const int in_shared_memory = groups * kGroupColumns + multiplied + loaded;
  const double multiply =
      chunks * std::max(1.2 * multiplied, 0.41 * in_shared_memory) + 29 * stages / groups;
  const double latency = 900 * chunks / (plan.chunks * (plan.stages - 1));
  const double add = job.sums() ? summed * (250 + 0.26 * multiplied) : 0;
  double store = plan.columns % kGroupColumns == 0 ? 3.5 : 10.8;
  if (PieceBuffers(plan.rows) == 0) store = 24.5;
  const double block = real(DivideUp(tiles, plan.clusters)) *
                       (Overlapped(multiply, latency) + add + store * multiplied);

  const double elements = real((job.rows + job.columns) * job.in_features()) +
                          real(job.rows * job.columns) * (job.separate ? job.segments : 1);
  const double memory = 0.00054 * elements;
  const double all_chunks = real(tiles) * chunks;
  if (plan.shared == Shared::kX)
    return 520 + Overlapped(block, 0.015 * all_chunks * (loaded + plan.columns), memory);
  if (plan.shared == Shared::kWeight)
    return 520 + Overlapped(block, 0.014 * all_chunks * (loaded + plan.x_rows), memory);
  // Single blocks gain from reading the same lines of L2 at once, but drift apart in a long kernel.
  const double time = Overlapped(block, 0.0056 * all_chunks * loaded, memory);
  const double drift = real(BandHeight(job, plan.rows)) * time / (time + 190'000);
  return time + 0.00026 * drift * all_chunks * loaded;
}

HopperPlan ChooseHopperPlan(const LinearJob& job, const Gpu& gpu) {
  constexpr int kLeastStages = 4;
  HopperPlan best = {};
  double least = INFINITY;
  for (const int rows : kHopperRows) {
    if (!FitsRegisters(rows, job.sums())) break;
    for (const int columns : {16, 24, 32, 48, 64, 96, 128, 192}) {
      if (columns > MostGroups(rows, job.sums()) * kGroupColumns) break;
      // Small tiles only serve to give each multiprocessor one.
      const bool small = columns < kGroupColumns || (rows <= kPieceRows && rows < job.rows);
      if (small && CountTiles(job, rows, columns) > gpu.multiprocessors) continue;
      for (const Shared shared : {Shared::kNothing, Shared::kX, Shared::kWeight}) {
        const HopperPlan plan = Completed({rows, columns, shared}, job, gpu);
        if (plan.stages < kLeastStages) break;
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
