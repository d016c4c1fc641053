// Gathers the source rows of an index_add by their target row, in time that follows the number of
// source rows alone.
//
// A group is the source rows, or members, of one target row. It has an entry in a table, which is
// a hash table if the target has many more rows than the source. It is cut into segments, so that a
// hot row keeps the whole GPU busy. The order of groups and members is left to chance, which an
// exact sum does not show.

#ifndef TRUESUM_KERNELS_OPS_GROUPING_CUH_
#define TRUESUM_KERNELS_OPS_GROUPING_CUH_

#include <cub/block/block_scan.cuh>

#include "kernels/ops/bad_index.cuh"

namespace truesum::ops {

constexpr uint32_t kSegmentMembers = 128;
constexpr uint32_t kWholeGroup = 0xFFFFFFFF;

// A segment of a group, or a whole group that has several.
struct Members {
  int64_t target_row;
  uint32_t first;  // In Grouping::members.
  uint32_t count;
  uint32_t partial;     // The row of partial sums for the (first) segment, or kWholeGroup.
  uint32_t long_group;  // Its place in Grouping::long_groups, if it has partial sums.

  TRUESUM_INLINE uint32_t segments() const {
    return (count + kSegmentMembers - 1) / kSegmentMembers;
  }
};

struct Totals {
  BadIndex bad;
  Word64 segments_and_members;  // In the high and the low half, so that one addition takes both.
  uint32_t partials;
  uint32_t long_groups;
  uint32_t most_segments;  // Of a long group.
  uint32_t has_hard_sums;

  TRUESUM_INLINE int64_t segments() const {
    return static_cast<int64_t>(segments_and_members >> 32);
  }
};

struct Grouping {
  // A group of several segments has more than kSegmentMembers members.
  static int64_t MostLongGroups(const IndexAddJob& job) {
    return std::min<int64_t>(job.source_rows / (kSegmentMembers + 1), job.target_rows);
  }
  static int64_t MostPartials(const IndexAddJob& job) {
    return MostLongGroups(job) == 0 ? 0 : MostLongGroups(job) + job.source_rows / kSegmentMembers;
  }
  static int64_t MostSegments(const IndexAddJob& job) {
    return std::min<int64_t>(job.source_rows, job.target_rows) + job.source_rows / kSegmentMembers;
  }

  IndexAddJob job;
  Totals* totals;
  uint32_t entries;
  Word64* owners;     // By entry: its row plus 1, or 0. It is null if each row has its own entry.
  uint32_t* counts;   // By entry: how many members it has, and later the place of the first.
  uint2* tickets;     // By source row: its group's entry, and its place in the group.
  uint32_t* members;  // Source rows, group by group.
  Members* segments;
  Members* long_groups;
};

namespace grouping {

constexpr int kLoneBlockThreads = 1024;

TRUESUM_INLINE uint32_t FindEntry(const Grouping& grouping, int64_t row) {
  if (grouping.owners == nullptr) return static_cast<uint32_t>(row);
  // The mixing keeps rows with a common stride from crowding together.
  constexpr Word64 kGoldenRatio = 0x9E3779B97F4A7C15;
  Word64 hash = row * kGoldenRatio;
  hash = (hash ^ hash >> 32) * kGoldenRatio;
  for (auto entry = static_cast<uint32_t>((hash >> 32) * grouping.entries >> 32);;) {
    const Word64 owner = atomicCAS(&grouping.owners[entry], 0, row + 1);
    if (owner == 0 || owner == static_cast<Word64>(row) + 1) return entry;
    if (++entry == grouping.entries) entry = 0;
  }
}

// Returns the ticket of source row i. One lane acts for all in its warp that name the same row.
TRUESUM_INLINE uint2 Enter(const Grouping& grouping, int64_t i) {
  const IndexAddJob& job = grouping.job;
  const bool present = i < job.source_rows;
  const int64_t row = present && job.InRange(job.index[i]) ? job.index[i] : -1;
  const uint32_t peers = __match_any_sync(kWholeWarp, row);
  const uint32_t ahead = __popc(peers & ((1U << threadIdx.x % kWarpThreads) - 1));
  uint2 ticket = {};
  if (ahead == 0 && row >= 0) {
    ticket.x = FindEntry(grouping, row);
    ticket.y = atomicAdd(&grouping.counts[ticket.x], __popc(peers));
  } else if (ahead == 0 && present) {
    grouping.totals->bad.Note(i);
  }
  const int leader = __ffs(static_cast<int>(peers)) - 1;
  return {__shfl_sync(kWholeWarp, ticket.x, leader),
          __shfl_sync(kWholeWarp, ticket.y, leader) + ahead};
}

// Lists a long group's segments, from number n on in steps of `step`.
TRUESUM_INLINE void List(const Members& group, uint32_t n, uint32_t step, Members* segments) {
  for (; n < group.segments(); n += step) {
    const uint32_t before = n * kSegmentMembers;
    segments[n] = {group.target_row, group.first + before,
                   min(kSegmentMembers, group.count - before), group.partial + n, group.long_group};
  }
}

// A whole warp calls this with its lanes' groups, and they share the work of the longest.
TRUESUM_INLINE void ListLongGroups(const Grouping& grouping, Members own, uint32_t first_segment) {
  const bool longest = own.segments() > 4 * kWarpThreads;
  if (own.segments() > 1) {
    own.partial = atomicAdd(&grouping.totals->partials, own.segments());
    own.long_group = atomicAdd(&grouping.totals->long_groups, 1);
    atomicMax(&grouping.totals->most_segments, own.segments());
    grouping.long_groups[own.long_group] = own;
    if (!longest) List(own, 0, 1, grouping.segments + first_segment);
  }
  __syncwarp();
  for (uint32_t lanes = __ballot_sync(kWholeWarp, longest); lanes != 0; lanes &= lanes - 1) {
    const int lane = __ffs(static_cast<int>(lanes)) - 1;
    const Members group = grouping.long_groups[__shfl_sync(kWholeWarp, own.long_group, lane)];
    List(group, threadIdx.x % kWarpThreads, kWarpThreads,
         grouping.segments + __shfl_sync(kWholeWarp, first_segment, lane));
  }
}

// Each group takes its room in the lists.
template <int kThreads>
TRUESUM_INLINE void Allot(const Grouping& grouping, int64_t entry) {
  using Scan = cub::BlockScan<Word64, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ Word64 of_earlier_blocks;
  Members group = {entry, 0, entry < grouping.entries ? grouping.counts[entry] : 0, kWholeGroup, 0};
  if (group.count != 0 && grouping.owners != nullptr)
    group.target_row = static_cast<int64_t>(grouping.owners[entry] - 1);
  Word64 before = 0;
  Word64 total = 0;
  Scan(storage).ExclusiveSum(Word64{group.segments()} << 32 | group.count, before, total);
  if (threadIdx.x == 0)
    of_earlier_blocks = atomicAdd(&grouping.totals->segments_and_members, total);
  __syncthreads();
  before += of_earlier_blocks;
  group.first = static_cast<uint32_t>(before);
  if (group.count != 0) grouping.counts[entry] = group.first;
  if (group.segments() == 1) grouping.segments[before >> 32] = group;
  ListLongGroups(grouping, group, static_cast<uint32_t>(before >> 32));
}

// ticket_of() gives the ticket of source row i.
template <class TicketOf>
TRUESUM_INLINE void Place(const Grouping& grouping, int64_t i, TicketOf ticket_of) {
  if (grouping.totals->bad.Report(grouping.job) || i >= grouping.job.source_rows) return;
  const uint2 ticket = ticket_of();
  grouping.members[grouping.counts[ticket.x] + ticket.y] = static_cast<uint32_t>(i);
}

static __global__ void __launch_bounds__(kIndexThreads) EnterAll(Grouping grouping) {
  const uint2 ticket = Enter(grouping, ThreadInGrid());
  if (ThreadInGrid() < grouping.job.source_rows) grouping.tickets[ThreadInGrid()] = ticket;
}

static __global__ void __launch_bounds__(kLoneBlockThreads) AllotAll(Grouping grouping) {
  Allot<kLoneBlockThreads>(grouping, ThreadInGrid());
}

static __global__ void __launch_bounds__(kIndexThreads) PlaceAll(Grouping grouping) {
  Place(grouping, ThreadInGrid(), [&] { return grouping.tickets[ThreadInGrid()]; });
}

// For few rows, one launch takes less time than four.
static __global__ void __launch_bounds__(kLoneBlockThreads) InOneBlock(Grouping grouping) {
  if (threadIdx.x == 0) *grouping.totals = {};
  for (uint32_t entry = threadIdx.x; entry < grouping.entries; entry += kLoneBlockThreads) {
    grouping.counts[entry] = 0;
    if (grouping.owners != nullptr) grouping.owners[entry] = 0;
  }
  __syncthreads();
  const uint2 ticket = Enter(grouping, threadIdx.x);
  __syncthreads();
  for (uint32_t first = 0; first < grouping.entries; first += kLoneBlockThreads) {
    Allot<kLoneBlockThreads>(grouping, first + threadIdx.x);
    __syncthreads();
  }
  Place(grouping, threadIdx.x, [&] { return ticket; });
}

// If an index is out of range, the lists are not filled.
inline Grouping Enqueue(const IndexAddJob& job, Queue* queue) {
  const bool few = job.source_rows <= kLoneBlockThreads;
  const int64_t hashed_entries = std::min<int64_t>(2 * int64_t{job.source_rows}, UINT32_MAX);
  const bool hashed =
      job.target_rows > std::min<int64_t>((few ? 1 : 4) * hashed_entries, UINT32_MAX);
  Grouping grouping = {};
  grouping.job = job;
  grouping.entries = static_cast<uint32_t>(hashed ? hashed_entries : job.target_rows);
  grouping.totals = queue->Take<Totals>(1);
  if (hashed) grouping.owners = queue->Take<Word64>(grouping.entries);
  grouping.counts = queue->Take<uint32_t>(grouping.entries);
  if (!few) queue->ClearFrom(grouping.totals);
  grouping.members = queue->Take<uint32_t>(job.source_rows);
  grouping.segments = queue->Take<Members>(Grouping::MostSegments(job));
  grouping.long_groups = queue->Take<Members>(Grouping::MostLongGroups(job));
  if (few) {
    queue->Launch(InOneBlock, {1, kLoneBlockThreads}, grouping);
    return grouping;
  }
  grouping.tickets = queue->Take<uint2>(job.source_rows);
  const Grid by_source_row = {DivideUp(job.source_rows, kIndexThreads), kIndexThreads};
  queue->Launch(EnterAll, by_source_row, grouping);
  queue->Launch(AllotAll, {DivideUp(grouping.entries, kLoneBlockThreads), kLoneBlockThreads},
                grouping);
  queue->Launch(PlaceAll, by_source_row, grouping);
  return grouping;
}

}  // namespace grouping
}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_GROUPING_CUH_
