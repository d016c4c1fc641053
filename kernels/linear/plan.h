// The choice of a kernel and of its tiles. It affects only speed: all plans give the same bits.

#ifndef TRUESUM_KERNELS_LINEAR_PLAN_H_
#define TRUESUM_KERNELS_LINEAR_PLAN_H_

#include <variant>

#include "kernels/linear/tiling.h"

namespace truesum::ops::linear {

struct Gpu {
  int major;  // Of its compute capability.
  int multiprocessors;
};

// The tile of a kernel that runs on any GPU from sm_80 on. Each warp computes a part of it.
struct WarpShape {
  int rows;
  int columns;
  int part_rows;
  int part_columns;
  int stages;

  constexpr int threads() const { return rows / part_rows * columns / part_columns * kWarpThreads; }
  constexpr int stage_bytes() const { return (rows + columns) * kChunkBytes; }
};
// Each fits the 99 KiB of shared memory that the smallest of those GPUs gives a block.
inline constexpr WarpShape kWarpShapes[] = {
    {16, 32, 16, 16, 8}, {64, 64, 32, 32, 4}, {128, 128, 64, 32, 3}};

struct WarpPlan {
  int shape;  // A position in kWarpShapes.
};

// Hopper has a kernel for each of these heights of a tile.
inline constexpr int kHopperRows[] = {8,   16,  32,  48,  64,  80,  96, 112,
                                      128, 144, 160, 176, 192, 224, 256};

constexpr int kGroupThreads = 128;  // A warpgroup computes up to kGroupColumns of a tile.
constexpr int kGroupColumns = 64;
constexpr int kMostStages = 8;
constexpr int kHopperSharedBytes = 227 << 10;
constexpr int kSwizzleBytes = 8 * kChunkBytes;  // Operands in shared memory are aligned to this.

// Taller tiles leave through shared memory, in pieces of this many rows.
constexpr int kPieceRows = 32;
constexpr int kPieceBytes = kPieceRows * kGroupColumns * sizeof(uint16_t);
constexpr int PieceBuffers(int rows) { return rows <= kPieceRows ? 0 : rows <= 192 ? 3 : 4; }

// A thread has room for 192 floats: its accumulators, and two bounds for each if it sums segments.
constexpr int Accumulators(int rows) { return rows * kGroupColumns / kGroupThreads; }
constexpr bool FitsRegisters(int rows, bool sums) {
  return Accumulators(rows) * (sums ? 3 : 1) <= 192;
}
// The tallest tiles have a whole warpgroup for their loads, which hands its registers to the
// others.
constexpr bool BorrowsRegisters(int rows, bool sums) { return rows > (sums ? 64 : 192); }
constexpr int MostGroups(int rows, bool sums) { return sums || rows > 192 ? 2 : 3; }
constexpr int HopperThreads(int rows, bool sums, int groups) {
  return groups * kGroupThreads + (BorrowsRegisters(rows, sums) ? kGroupThreads : kWarpThreads);
}

// A cluster of two blocks can take neighbouring tiles, and load the operand that they share once.
enum class Shared { kNothing, kX, kWeight };

struct HopperPlan {
  int rows;     // Of a tile; one of kHopperRows.
  int columns;  // A multiple of 8, for up to MostGroups warpgroups.
  Shared shared;
  int x_rows = 0;  // So many are loaded, which is fewer than `rows` if x has fewer.
  int chunks = 0;  // In a stage. More than one needs segments of whole chunks.
  int stages = 0;
  int clusters = 0;  // Each takes every so-manyth of the clusters' tiles.
  int prefetched_chunks = 0;

  constexpr int groups() const { return (columns + kGroupColumns - 1) / kGroupColumns; }
  constexpr int cluster_blocks() const { return shared == Shared::kNothing ? 1 : 2; }
  constexpr int cluster_rows() const { return shared == Shared::kWeight ? 2 * rows : rows; }
  constexpr int cluster_columns() const { return shared == Shared::kX ? 2 * columns : columns; }

  constexpr int weight_bytes() const { return chunks * columns * kChunkBytes; }
  constexpr int loaded_bytes() const { return weight_bytes() + chunks * x_rows * kChunkBytes; }
  constexpr int stage_bytes() const {
    return (loaded_bytes() + kSwizzleBytes - 1) & -kSwizzleBytes;
  }
  // A warpgroup reads whole operands even if less is loaded, so room must follow the stages.
  constexpr int tail_bytes() const {
    return std::max(groups() * PieceBuffers(rows) * kPieceBytes,
                    std::max(kGroupColumns, rows - x_rows) * kChunkBytes);
  }
  constexpr int shared_bytes() const {
    return 2 * kSwizzleBytes + stages * stage_bytes() + tail_bytes();
  }
};

using Plan = std::variant<WarpPlan, HopperPlan>;

// Whether each segment of x and of weight starts at a multiple of 16 bytes.
bool HasAlignedOperands(const LinearJob& job);

// Whether any HopperPlan can run the job.
bool SuitsHopper(const LinearJob& job, const Gpu& gpu);

// Completes a plan of which the tile and what is shared are set.
HopperPlan Completed(HopperPlan plan, const LinearJob& job, const Gpu& gpu);

Plan ChoosePlan(const LinearJob& job, const Gpu& gpu);

}  // namespace truesum::ops::linear

#endif  // TRUESUM_KERNELS_LINEAR_PLAN_H_
