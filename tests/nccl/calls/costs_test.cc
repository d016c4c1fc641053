// What being in front of NCCL costs in time and resources.

#include <malloc.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

struct Usage {
  int64_t descriptors = Entries("/proc/self/fd");
  int64_t threads = Entries("/proc/self/task");
  int64_t mappings = Lines("/proc/self/maps");
  int64_t heap_bytes = static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);

  static int64_t Entries(const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }
  static int64_t Lines(const char* path) {
    std::ifstream file(path);
    return std::count(std::istreambuf_iterator<char>(file), {}, '\n');
  }
};

TEST(Costs, AThousandCommunicatorsLeakNothing) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunRanks(2, {}, [](const Process& process) {
    const auto usage_after = [&](int cycles) {
      for (int cycle = 0; cycle < cycles; ++cycle) {
        Member member(NewId(process), process.rank, process.size);
        CHECK_NCCL(Call(member, {kAllReduce, 8}).Run());
        if (cycle % 2 == 0) continue;
        process.Barrier();
        CHECK_NCCL(member.Abort());
      }
      SleepMilliseconds(100);  // Ended threads linger in /proc.
      return Usage();
    };
    const Usage unused;
    const Usage before = usage_after(20);
    const Usage after = usage_after(1000);
    EXPECT_EQ(Counter("calls.one_shot"), 1020U);
    EXPECT_EQ(Counter("bytes.scratch"), 0U);
    EXPECT_EQ(after.descriptors, unused.descriptors);
    EXPECT_EQ(after.threads, unused.threads);
    // The allocator may keep an arena or a stack more. The smallest leak, 32 bytes a cycle, shows.
    EXPECT_LE(after.mappings, before.mappings + 8);
    EXPECT_LT(after.heap_bytes - before.heap_bytes, 24000);
  });
}

constexpr double kMostAddedNanoseconds = 100;

// Other load only ever adds time, so the best of many short batches is the cost itself. On a shared
// machine such load can last for seconds, so a cost over the limit is measured for longer.
double AddedNanoseconds(const std::function<void()>& wrapped, const std::function<void()>& plain) {
  constexpr int kBatch = 200;
  double best[2] = {1, 1};
  double added = 0;
  const auto begin = std::chrono::steady_clock::now();
  do {
    for (int round = 0; round < 2000; ++round) {
      const std::function<void()>& call = round % 2 == 0 ? wrapped : plain;
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kBatch; ++i) call();
      best[round % 2] = std::min(best[round % 2], SecondsSince(start));
    }
    added = (best[0] - best[1]) / kBatch * 1e9;
  } while (added > kMostAddedNanoseconds && SecondsSince(begin) < 15);
  return added;
}

// Calls of no elements go through all of the wrapper, and NCCL launches nothing for them.
TEST(Costs, AForwardedCallTakesAtMost100NanosecondsMore) {
  RunMembers(2, {"TRUESUM_TYPES=bf16"}, [](const Process& process, Member& member) {
    const Call call(member);
    const auto measure = [&](const char* when) {
      const auto forward = [&](auto all_reduce) {
        return [&, all_reduce] {
          all_reduce(call.send(), call.recv(), 0, ncclFloat32, ncclSum, member.comm,
                     member.stream.get());
        };
      };
      if (process.rank == 0) {
        const double added = AddedNanoseconds(forward(ncclAllReduce), forward(pncclAllReduce));
        std::cout << "a forwarded call takes " << added << " ns more " << when << "\n";
        EXPECT_LE(added, kMostAddedNanoseconds) << when;
      }
      process.Barrier();
    };
    measure("before the first bf16 sum");
    CHECK_NCCL(call.Run());
    measure("after it");
  });
}

// A call that launches something also records an event, so that later sums can follow it.
TEST(Costs, AForwardedLaunchTakesAtMostTwoMicrosecondsMore) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunMembers(2, {"TRUESUM_TYPES=bf16"}, [](const Process& process, Member& member) {
    const Call call(member);
    double best[2] = {1, 1};
    for (int round = 0; round < 400; ++round) {
      process.Barrier();
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < 50; ++i) {
        CHECK_NCCL((round % 2 == 0 ? ncclAllReduce : pncclAllReduce)(
            call.send(), call.recv(), 8, ncclFloat32, ncclSum, member.comm, member.stream.get()));
      }
      best[round % 2] = std::min(best[round % 2], SecondsSince(start) / 50);
      member.stream.Synchronize();
    }
    std::cout << "a forwarded launch takes " << best[0] * 1e6 << " us, and " << best[1] * 1e6
              << " us plain\n";
    EXPECT_LE(best[0] - best[1], 2e-6);
  });
}

}  // namespace
}  // namespace truesum::test
