// Teams over their life: mixed calls, counters that wrap, scratch, and several teams at once.

#include <cstring>

#include "tests/api/fixture.h"

namespace truesum::test {
namespace {

using Sequence = RanksTest;

// A team's counters start 32 steps before they wrap. tests/kernels/algorithms has other starts.
TEST_P(Sequence, SurvivesCountersThatWrap) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), LowThresholds());
    for (int step = 0; step < 256; ++step) {
      const Job job = member.Prepare(MixedCall(rank, step));
      if (rank.IsLast() && step % 2 == 0) SleepMs(1);
      ASSERT_TRUE(member.Check(job)) << "step " << step;
    }
  });
}

TEST_P(Sequence, ScratchIsBoundedWhateverTheMessage) {
  OnRanks([&](const Rank& rank) {
    const auto scratch_bytes = [&] {
      rank.Barrier();
      const uint64_t bytes = Counter("bytes.scratch");
      rank.Barrier();
      return bytes;
    };
    const uint64_t before = scratch_bytes();
    {
      Member member(rank, route(), {"TRUESUM_ONE_SHOT_BYTES=1G", "TRUESUM_TWO_SHOT_BYTES=1G"});
      ASSERT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 1}));
      const uint64_t held = scratch_bytes() - before;
      const uint64_t per_rank = held / rank.per_process;
      ASSERT_LE(per_rank, 64 << 20);
      ASSERT_TRUE(per_rank > 0 || rank.size == 1);
      for (const truesum_collective collective : kCollectives) {
        // Just under the scratch size for one collective, just over it for the other.
        Call call{collective, 0, TRUESUM_SUM, true};
        call.count = per_rank / 2 / call.Slices(rank.size) + 1;
        if (collective == TRUESUM_REDUCE_SCATTER && call.count > 2) call.count -= 2;
        ASSERT_TRUE(member.Check(call));
      }
      ASSERT_EQ(scratch_bytes() - before, held);
    }
    ASSERT_EQ(scratch_bytes(), before);
  });
}

INSTANTIATE_ON_BOTH(Sequence, "default", "atomic_native");

// The ranks [first, first + size) of `world`. Both parts of a split must gather equally often.
struct Part {
  Rank world;
  int first;
  int size;

  static int Allgather(void* context, const void* mine, void* all, size_t bytes_per_rank) {
    const Part& part = *static_cast<const Part*>(context);
    std::vector<char> everything(part.world.size * bytes_per_rank);
    const int status =
        part.world.allgather(part.world.context, mine, everything.data(), bytes_per_rank);
    std::memcpy(all, &everything[part.first * bytes_per_rank], part.size * bytes_per_rank);
    return status;
  }

  Rank AsRank() { return {world.index - first, size, 1, Allgather, this, world.device}; }
};

using Split = RanksTest;

TEST_P(Split, PartsWorkAtOnceBesideTheWhole) {
  if (RankCount() < 4) GTEST_SKIP() << "needs four ranks";
  OnTeam([&](Member& whole) {
    const Rank& rank = whole.rank();
    for (int cut = 2; cut <= 3 && cut + 2 <= rank.size; ++cut) {
      Part part = rank.index < cut ? Part{rank, 0, cut} : Part{rank, cut, rank.size - cut};
      Member member(part.AsRank(), route(), LowThresholds());
      for (int step = 0; step < 12; ++step) {
        Call call = MixedCall(member.rank(), step + 100 * part.first);
        call.team_buffers = false;
        ASSERT_TRUE(member.Check(call)) << "split at " << cut;
        if (step % 4 == 0) {
          ASSERT_TRUE(whole.Check(Call{TRUESUM_ALL_REDUCE, 777}));
        }
      }
    }
  });
}

INSTANTIATE_ON_BOTH(Split, "default");

using TeamBuffers = RanksTest;

TEST_P(TeamBuffers, MixWithOrdinaryMemory) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    const size_t bytes = GuardedBuffer::BytesFor(4096 * rank.size);
    const auto shared = member.Allocate(bytes, true);
    const auto own = member.Allocate(bytes, false);
    for (const truesum_collective collective : kCollectives) {
      for (const bool shared_input : {false, true}) {
        const Call call{collective, 4096, TRUESUM_AVG};
        Job job(rank, call, {shared_input ? shared : own, rank.device, call.InputCount(rank.size)},
                GuardedBuffer(shared_input ? own : shared, rank.device, call.count));
        job.Load(member.ValuesFor(call));
        ASSERT_TRUE(member.Check(job)) << (shared_input ? "shared input" : "shared output");
      }
    }
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(TeamBuffers, "direct", "atomic_direct");

using Atomics = PeersTest;

TEST_P(Atomics, OneRankForcesTheFallbackOnAll) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), {rank.IsLast() ? "TRUESUM_ATOMICS=cas" : "TRUESUM_ATOMICS=auto"});
    EXPECT_EQ(member.Algorithm(TRUESUM_ALL_REDUCE, 999), "atomic_cas");
    EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 999}));
  });
}

INSTANTIATE_ON_BOTH(Atomics, "atomic_native");

using LongRun = RanksTest;

// Ranks compare calls by a 16-bit call number.
TEST_P(LongRun, PassesTheWrapOfCallNumbers) {
  if (!GetParam().on_gpu && RankCount() != 2) GTEST_SKIP() << "on the host, runs at two ranks";
  OnTeam([](Member& member) {
    std::vector<Job> jobs;
    for (const size_t count : {1, 9, 16})
      jobs.push_back(member.Prepare({TRUESUM_ALL_REDUCE, count}));
    for (size_t call = 0; call < 66'000; ++call) {
      ASSERT_TRUE(Succeeded(jobs[call % 3].Issue(member.team(), member.stream())));
      // Among threads, a launch that waits for room in a full queue could hold up a peer's.
      if (call % 256 == 0) {
        ASSERT_TRUE(Succeeded(member.Finish()));
      }
    }
    ASSERT_TRUE(Succeeded(member.Finish()));
    for (Job& job : jobs) {
      job.Load(member.ValuesFor(job.call()));
      ASSERT_TRUE(member.Check(job));
    }
  });
}

INSTANTIATE_ON_BOTH(LongRun, "default");

}  // namespace
}  // namespace truesum::test
