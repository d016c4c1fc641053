// Gathers the source rows of an index_add by their target row, in time that follows the number of
// source rows alone.
//
// A group is the source rows, or members, of one target row. A hash table finds it. It is cut into
// segments, so that a hot row keeps the whole GPU busy. The order of groups and members is left to
// chance, which an exact sum does not show.

#ifndef TRUESUM_KERNELS_OPS_GROUPING_CUH_
#define TRUESUM_KERNELS_OPS_GROUPING_CUH_

#include <cub/block/block_scan.cuh>

#include "kernels/ops/queue.h"
#include "kernels/ops/span.h"

namespace truesum::ops {

using Word64 = unsigned long long;  // CUDA's atomics take this type, and not uint64_t.

constexpr int kIndexThreads = 256;
constexpr uint32_t kSegmentMembers = 128;
constexpr uint32_t kWholeGroup = 0xFFFFFFFF;

TRUESUM_INLINE int64_t ThreadInGrid() { return int64_t{blockIdx.x} * kIndexThreads + threadIdx.x; }

// The first position whose index is out of range. It starts as zeroed memory, which means none.
struct BadIndex {
  TRUESUM_INLINE void Note(int64_t position) {
    atomicMax(&inverse, ~static_cast<Word64>(position));
  }

  // Tells the caller, from a later kernel, and returns whether there is one.
  TRUESUM_INLINE bool Report(const IndexAddJob& job) const {
    if (ThreadInGrid() == 0) *job.bad_index = static_cast<int64_t>(~inverse);
    return inverse != 0;
  }

  Word64 inverse;
};

// A segment of a group, or a whole group that has several.
struct Members {
  int64_t target_row;
  uint32_t first;  // In Grouping::members.
  uint32_t count;
  uint32_t partial;  // The row of partial sums for the (first) segment, or kWholeGroup.
};

struct Group {
  Word64 row_plus_one;  // This is 0 while the entry is free.
  uint32_t count;
  uint32_t first_member;
  uint32_t first_segment;
  uint32_t first_partial;
};

struct Totals {
  BadIndex bad;
  Word64 segments_and_members;  // In the high and the low half, so that one addition takes both.
  uint32_t partials;
  uint32_t long_groups;

  TRUESUM_INLINE int64_t segments() const {
    return static_cast<int64_t>(segments_and_members >> 32);
  }
};

struct Grouping {
  // A group of several segments has more than kSegmentMembers members.
  static int64_t MostLongGroups(const IndexAddJob& job) {
    const int64_t most = job.source_rows / (kSegmentMembers + 1);
    return most < job.target_rows ? most : job.target_rows;
  }
  static int64_t MostPartials(const IndexAddJob& job) {
    return MostLongGroups(job) == 0 ? 0 : MostLongGroups(job) + job.source_rows / kSegmentMembers;
  }
  static int64_t MostGroups(const IndexAddJob& job) {
    return job.source_rows < job.target_rows ? job.source_rows : job.target_rows;
  }
  static int64_t MostSegments(const IndexAddJob& job) {
    return MostGroups(job) + job.source_rows / kSegmentMembers;
  }

  IndexAddJob job;
  Totals* totals;
  Group* table;
  uint32_t table_size;
  uint2* tickets;     // By source row: its group's entry in the table, and its place in the group.
  uint32_t* members;  // Source rows, group by group.
  Members* segments;
  Members* long_groups;
};

namespace grouping {

TRUESUM_INLINE uint32_t FindEntry(const Grouping& grouping, int64_t row) {
  // The mixing keeps rows with a common stride from crowding together.
  constexpr Word64 kGoldenRatio = 0x9E3779B97F4A7C15;
  Word64 hash = row * kGoldenRatio;
  hash = (hash ^ hash >> 32) * kGoldenRatio;
  for (auto entry = static_cast<uint32_t>((hash >> 32) * grouping.table_size >> 32);;) {
    const Word64 owner = atomicCAS(&grouping.table[entry].row_plus_one, 0, row + 1);
    if (owner == 0 || owner == static_cast<Word64>(row) + 1) return entry;
    if (++entry == grouping.table_size) entry = 0;
  }
}

// One lane acts for all in its warp that name the same row.
static __global__ void __launch_bounds__(kIndexThreads) Enter(Grouping grouping) {
  const IndexAddJob& job = grouping.job;
  const int64_t i = ThreadInGrid();
  const bool present = i < job.source_rows;
  const int64_t row = present && job.InRange(job.index[i]) ? job.index[i] : -1;
  const uint32_t peers = __match_any_sync(kWholeWarp, row);
  const uint32_t ahead = __popc(peers & ((1U << threadIdx.x % kWarpThreads) - 1));
  uint2 ticket = {};
  if (ahead == 0 && row >= 0) {
    ticket.x = FindEntry(grouping, row);
    ticket.y = atomicAdd(&grouping.table[ticket.x].count, __popc(peers));
  } else if (ahead == 0 && present) {
    grouping.totals->bad.Note(i);
  }
  const int leader = __ffs(static_cast<int>(peers)) - 1;
  ticket.x = __shfl_sync(kWholeWarp, ticket.x, leader);
  ticket.y = __shfl_sync(kWholeWarp, ticket.y, leader) + ahead;
  if (present) grouping.tickets[i] = ticket;
}

// Each group takes its room in the lists.
static __global__ void __launch_bounds__(kIndexThreads) Allot(Grouping grouping) {
  using Scan = cub::BlockScan<Word64, kIndexThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  __shared__ Word64 of_earlier_blocks;
  Totals* totals = grouping.totals;
  const int64_t entry = ThreadInGrid();
  const uint32_t count = entry < grouping.table_size ? grouping.table[entry].count : 0;
  const uint32_t segments = (count + kSegmentMembers - 1) / kSegmentMembers;
  Word64 before = 0;
  Word64 total = 0;
  Scan(storage).ExclusiveSum(Word64{segments} << 32 | count, before, total);
  if (threadIdx.x == 0) of_earlier_blocks = atomicAdd(&totals->segments_and_members, total);
  __syncthreads();
  if (count == 0) return;
  before += of_earlier_blocks;
  Group& group = grouping.table[entry];
  group.first_member = static_cast<uint32_t>(before);
  group.first_segment = static_cast<uint32_t>(before >> 32);
  if (segments == 1) return;
  group.first_partial = atomicAdd(&totals->partials, segments);
  grouping.long_groups[atomicAdd(&totals->long_groups, 1)] = {
      static_cast<int64_t>(group.row_plus_one - 1), group.first_member, count, group.first_partial};
}

static __global__ void __launch_bounds__(kIndexThreads) Place(Grouping grouping) {
  const int64_t i = ThreadInGrid();
  if (grouping.totals->bad.Report(grouping.job) || i >= grouping.job.source_rows) return;
  const uint2 ticket = grouping.tickets[i];
  const Group group = grouping.table[ticket.x];
  grouping.members[group.first_member + ticket.y] = static_cast<uint32_t>(i);
  if (ticket.y % kSegmentMembers != 0) return;
  const uint32_t segment = ticket.y / kSegmentMembers;
  grouping.segments[group.first_segment + segment] = {
      static_cast<int64_t>(group.row_plus_one - 1), group.first_member + ticket.y,
      min(kSegmentMembers, group.count - ticket.y),
      group.count <= kSegmentMembers ? kWholeGroup : group.first_partial + segment};
}

// If an index is out of range, the lists are not filled.
inline Grouping Enqueue(const IndexAddJob& job, Queue* queue) {
  Grouping grouping = {};
  grouping.job = job;
  const int64_t entries = 2 * Grouping::MostGroups(job);
  grouping.table_size = entries < UINT32_MAX ? static_cast<uint32_t>(entries) : UINT32_MAX;
  grouping.totals = queue->Take<Totals>(1);
  grouping.table = queue->Take<Group>(grouping.table_size);
  queue->Clear();
  grouping.tickets = queue->Take<uint2>(job.source_rows);
  grouping.members = queue->Take<uint32_t>(job.source_rows);
  grouping.segments = queue->Take<Members>(Grouping::MostSegments(job));
  grouping.long_groups = queue->Take<Members>(Grouping::MostLongGroups(job));
  const Grid by_source_row = {DivideUp(job.source_rows, kIndexThreads), kIndexThreads};
  queue->Launch(Enter, by_source_row, grouping);
  queue->Launch(Allot, {DivideUp(grouping.table_size, kIndexThreads), kIndexThreads}, grouping);
  queue->Launch(Place, by_source_row, grouping);
  return grouping;
}

}  // namespace grouping
}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_GROUPING_CUH_
