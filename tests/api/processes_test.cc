// Ranks as forked processes, which may die, leave, or have an environment of their own. The parent
// calls neither the library nor CUDA, so each child starts fresh.

#include "tests/support/processes.h"

#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "gmock/gmock.h"
#include "tests/api/rendezvous.h"
#include "tests/api/system_faults.h"
#include "tests/api/variant.h"
#include "tests/support/ballast.h"

namespace truesum::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr int kRanks = 3;
constexpr int kVictim = 1;

class Processes : public testing::TestWithParam<Variant> {
 protected:
  const Route& route() const { return GetParam().route; }

  // Runs in each child, before it first uses CUDA.
  virtual void PrepareChild(int /*index*/) const {}

  // The rank `killed`, if any, must end by SIGKILL.
  void Fork(const RankBody& body, int killed = -1) const {
    Rendezvous rendezvous(kRanks);
    const auto run = [&](const Process& process) {
      alarm(100);
      PrepareChild(process.rank);
      if (GetParam().on_gpu && GpuCount() == 0) Process::Skip();
      RunRank(rendezvous.RankAt(process.rank, 1), GetParam().on_gpu, body);
      Process::Vanish();
    };
    RunProcesses(kRanks, {}, run, killed);
  }
};

using Departure = Processes;

TEST_P(Departure, BeforeACallIsNamedWithinFiveSeconds) {
  Fork([&](const Rank& rank) {
    Member member(rank, route());
    ASSERT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 5000}));
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 5000});
    rank.Barrier();
    if (rank.index == kVictim) Process::Vanish();
    const Stopwatch watch;
    EXPECT_TRUE(FailedWith(member.Run(job), TRUESUM_PEER_LOST, {"rank 1"}));
    EXPECT_LT(watch.Seconds(), 5);
    EXPECT_EQ(job.Result(), Elements(5000, kNanBits));
    EXPECT_EQ(member.Run(job), TRUESUM_PEER_LOST);
    Process::Vanish();
  });
}

TEST_P(Departure, AfterTheLastCallIsNoError) {
  Fork([&](const Rank& rank) {
    {
      Member member(rank, route());
      EXPECT_TRUE(member.Check(Call{TRUESUM_REDUCE_SCATTER, 300'000}));
      if (rank.index == kVictim) Process::Vanish();  // Another rank destroys its team first.
      if (rank.index == 0) SleepMs(500);
      EXPECT_TRUE(Succeeded(member.Finish()));
    }
    Process::Vanish();
  });
}

INSTANTIATE_ON_HOST(Departure, "one_shot", "two_shot", "pipeline", "direct", "atomic_cas",
                    "host_one_shot");
INSTANTIATE_ON_GPU(Departure, "default", "host_one_shot");

// Not on a GPU, where killing a client with a running kernel can take MPS down.
using Death = Processes;

TEST_P(Death, InACallIsNamedAndLeavesNoWrongSum) {
  Fork(
      [&](const Rank& rank) {
        Member member(rank, route());
        const Call call{TRUESUM_ALL_REDUCE, 50'000};
        const Values values = member.ValuesFor(call);
        Job job = member.Prepare(call, values);
        if (rank.index == kVictim) {
          std::thread([] {
            SleepMs(30);
            raise(SIGKILL);
          }).detach();
        }
        const Stopwatch watch;
        truesum_status status = TRUESUM_SUCCESS;
        while ((status = member.Run(job)) == TRUESUM_SUCCESS) job.Load(values);
        EXPECT_TRUE(FailedWith(status, TRUESUM_PEER_LOST, {"rank 1"}));
        EXPECT_LT(watch.Seconds(), 5);
        const Elements result = job.Result();
        const Elements expected = Repeat(values.results, call.count);
        size_t wrong = 0;
        for (size_t i = 0; i < call.count; ++i) {
          if (result[i] != expected[i] && result[i] != kNanBits) ++wrong;
        }
        EXPECT_EQ(wrong, 0);
        Process::Vanish();
      },
      kVictim);
}

INSTANTIATE_ON_HOST(Death, "one_shot", "two_shot", "pipeline", "direct", "atomic_cas",
                    "host_two_shot", "host_pipeline");

size_t CountEntries(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

size_t CountSharedMappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:") != std::string::npos) ++count;
  }
  return count;
}

// Descriptors, threads, mappings and scratch.
std::vector<size_t> Holdings() {
  SleepMs(20);  // A joined thread stays in /proc for a moment.
  return {CountEntries("/proc/self/fd"), CountEntries("/proc/self/task"), CountSharedMappings(),
          Counter("bytes.scratch")};
}

using Resources = Processes;

TEST_P(Resources, AreAllReturned) {
  Fork([&](const Rank& rank) {
    const auto cycles = [&](int count) {
      for (int cycle = 0; cycle < count; ++cycle) {
        Member member(rank, route());
        void* left_to_the_team = nullptr;
        ASSERT_TRUE(Succeeded(truesum_buffer_alloc(member.team(), 4096, &left_to_the_team)));
        ASSERT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 10}));
      }
    };
    const auto free_gpu_bytes = [&] {
      size_t free = 0;
      size_t total = 0;
      rank.Barrier();
      if (rank.device != kHost) CHECK_CUDA(cudaMemGetInfo(&free, &total));
      rank.Barrier();
      return free;
    };
    cycles(3);
    const std::vector<size_t> holdings = Holdings();
    const size_t gpu_bytes = free_gpu_bytes();
    const size_t heap_bytes = mallinfo2().uordblks;
    cycles(rank.device == kHost ? 1000 : 10);
    EXPECT_LE(mallinfo2().uordblks, heap_bytes + (rank.device == kHost ? 16 << 10 : 1 << 20));
    EXPECT_GE(free_gpu_bytes() + (4 << 20), gpu_bytes);
    EXPECT_EQ(Holdings(), holdings);
  });
}

INSTANTIATE_ON_BOTH(Resources, "default", "host_one_shot");

using SharedMemory = Processes;

TEST_P(SharedMemory, HasNoNameAndIsTheOwnersAlone) {
  Fork([&](const Rank& rank) {
    Member member(rank, route());
    EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 10}));
    EXPECT_GE(SharedMappings().seen, 2 * kRanks);
    EXPECT_EQ(SharedMappings().named, 0);
    EXPECT_EQ(SharedMappings().open_to_others, 0);
  });
}

void ExpectAllRanksLeave(const Rank& rank, MappingFault fault, int healthy,
                         const Settings& settings = {}) {
  const std::vector<size_t> holdings = Holdings();
  if (rank.index == kVictim) SharedMappings() = {fault, healthy};
  Team team = NoTeam();
  const Stopwatch watch;
  EXPECT_TRUE(FailedWith(CreateTeam(rank, settings, team), TRUESUM_UNSUPPORTED, {"rank"}));
  EXPECT_LT(watch.Seconds(), 20);
  EXPECT_EQ(Holdings(), holdings);
  SharedMappings() = {};
  EXPECT_TRUE(Member(rank, {}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
}

TEST_P(SharedMemory, ThatOneRankCannotMapFailsAll) {
  Fork([](const Rank& rank) {
    for (int healthy = 0; healthy < kRanks; ++healthy) {
      ExpectAllRanksLeave(rank, MappingFault::kFails, healthy);
    }
  });
}

TEST_P(SharedMemory, ThatIsDeadOnOneRankFailsAll) {
  Fork([](const Rank& rank) {
    ExpectAllRanksLeave(rank, MappingFault::kDead, 1, {"NCCL_SHM_DISABLE=1"});
  });
}

TEST_P(SharedMemory, ThatFailsOnOneRankMovesAllToTheOtherRoute) {
  Fork([](const Rank& rank) {
    for (const auto& [wish, taken] : {std::pair("auto", "host_exact"), {"host", "peer_exact"}}) {
      if (rank.index == kVictim) SharedMappings() = {MappingFault::kFails, 1, /*faulty=*/1};
      testing::internal::CaptureStderr();
      Member member(rank, {}, {std::string("TRUESUM_ROUTE=") + wish});
      EXPECT_THAT(testing::internal::GetCapturedStderr(),
                  AllOf(HasSubstr("WARN"), HasSubstr(taken), HasSubstr("rank 1: cannot map")));
      EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 10}));
    }
  });
}

TEST_P(SharedMemory, ThatDiesDuringTheTrialsLeavesTheOtherRoute) {
  Fork([](const Rank& rank) {
    if (rank.index == kVictim) SharedMappings() = {MappingFault::kDiesLater, 1, /*faulty=*/1};
    testing::internal::CaptureStderr();
    Member member(rank, {}, {"TRUESUM_ROUTE=timed"});
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                AllOf(HasSubstr("WARN"), HasSubstr("take the route host_exact"),
                      HasSubstr("peer_exact failed its trials")));
    EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 100000}));
  });
}

TEST_P(SharedMemory, ABufferThatOneRankCannotMapFailsAllAndSparesTheTeam) {
  Fork([&](const Rank& rank) {
    Member member(rank, route());
    if (rank.index == kVictim) SharedMappings() = {MappingFault::kFails, 1};
    void* buffer = nullptr;
    EXPECT_NE(truesum_buffer_alloc(member.team(), 4096, &buffer), TRUESUM_SUCCESS);
    SharedMappings() = {};
    EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 10}));
  });
}

INSTANTIATE_ON_HOST(SharedMemory, "direct");

using SetUpTrouble = Processes;

TEST_P(SetUpTrouble, WithAThreadOnOneRankFailsAll) {
  Fork([](const Rank& rank) {
    if (rank.device != kHost) CHECK_CUDA(cudaFree(nullptr));  // CUDA starts threads of its own.
    if (rank.index == kVictim) NewThreads() = ThreadFault::kFails;
    Team team = NoTeam();
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {}, team), TRUESUM_UNSUPPORTED, {"rank 1", "thread"}));
    NewThreads() = ThreadFault::kNone;
  });
}

// Wherever in set-up the descriptors run out, all ranks either learn that or succeed.
TEST_P(SetUpTrouble, WithDescriptorsOnOneRankIsNamedToAll) {
  Fork([](const Rank& rank) {
    EXPECT_TRUE(Member(rank, {}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
    rlimit usual = {};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const int first_free = dup(0);
    close(first_free);
    int failures = 0;
    for (int room = 0; room < (rank.device == kHost ? 10 : 2); ++room) {
      const rlimit low = {static_cast<rlim_t>(first_free + room), usual.rlim_max};
      if (rank.index == kVictim) setrlimit(RLIMIT_NOFILE, &low);
      Team team = NoTeam();
      const truesum_status status = CreateTeam(rank, {}, team);
      setrlimit(RLIMIT_NOFILE, &usual);
      EXPECT_EQ(rank.Gather(status), std::vector(kRanks, status));
      if (status == TRUESUM_SUCCESS) continue;
      ++failures;
      EXPECT_TRUE(FailedWith(status, status, {"rank 1", "open files"}) ||
                  FailedWith(status, status, {"rank 1", "descriptor"}))
          << truesum_last_error();
    }
    EXPECT_GT(failures, 0);
  });
}

TEST_P(SetUpTrouble, WithASlowRankLastsAsLongAsTheTimeoutAllows) {
  Fork([](const Rank& rank) {
    if (rank.device != kHost) CHECK_CUDA(cudaFree(nullptr));
    if (rank.index == kVictim) NewThreads() = ThreadFault::kStalls;
    const Stopwatch watch;
    EXPECT_TRUE(Member(rank, {}, {"TRUESUM_TIMEOUT=1min"}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
    EXPECT_GE(watch.Seconds(), kStallSeconds - 1);
    if (rank.device != kHost) return;
    if (rank.index == kVictim) NewThreads() = ThreadFault::kStalls;
    Team team = NoTeam();
    const truesum_status status = CreateTeam(rank, {"TRUESUM_TIMEOUT=3"}, team);
    // A rank may first hear that a peer has timed out.
    EXPECT_TRUE(FailedWith(status, status == TRUESUM_PEER_LOST ? status : TRUESUM_TIMED_OUT,
                           {"TRUESUM_TIMEOUT", "rank 1"}));
  });
}

TEST_P(SetUpTrouble, WithAFullGpuFailsAllAndGivesTheSize) {
  if (!GetParam().on_gpu) GTEST_SKIP() << "needs a GPU";
  Fork([](const Rank& rank) {
    EXPECT_TRUE(Member(rank, {}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
    rank.Barrier();
    const auto ballast = rank.index == kVictim ? FillGpu(8 << 20) : nullptr;
    rank.Barrier();
    Team team = NoTeam();
    EXPECT_TRUE(
        FailedWith(CreateTeam(rank, {}, team), TRUESUM_UNSUPPORTED, {"out of memory", "14 MiB"}));
    rank.Barrier();
  });
}

TEST_P(SetUpTrouble, InAForkedChildIsAnErrorThatSparesTheParent) {
  Fork([](const Rank& rank) {
    Member member(rank, {});
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 10});
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      EXPECT_TRUE(
          FailedWith(job.Issue(member.team(), member.stream()), TRUESUM_UNSUPPORTED, {"fork"}));
      EXPECT_TRUE(Succeeded(truesum_team_destroy(member.team())));
      Process::Vanish();
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(member.Check(job));
  });
}

INSTANTIATE_ON_BOTH(SetUpTrouble, "default");

// Each rank sees one GPU, as device 0: its own, or all the same one if there are too few.
class OwnGpuOnly : public Processes {
 protected:
  void PrepareChild(int index) const override {
    const pid_t counter = fork();  // CUDA reads the variable once, so another process counts.
    if (counter == 0) _exit(GpuCount());
    int status = 0;
    waitpid(counter, &status, 0);
    if (WEXITSTATUS(status) == 0) return;
    const int position = index % WEXITSTATUS(status);
    std::string name = std::to_string(position);
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
      std::istringstream names(visible);
      for (int i = 0; i <= position; ++i) std::getline(names, name, ',');
    }
    setenv("CUDA_VISIBLE_DEVICES", name.c_str(), 1);
  }
};

TEST_P(OwnGpuOnly, RanksStillReachEachOther) {
  Fork([&](const Rank& rank) {
    Member member(rank, route(), LowThresholds());
    for (int step = 0; step < 20; ++step) ASSERT_TRUE(member.Check(MixedCall(rank, step)));
  });
}

INSTANTIATE_ON_GPU(OwnGpuOnly, "default");

using Environment = Processes;

TEST_P(Environment, IsReadOnceAndOptionsComeFirst) {
  Fork([](const Rank& rank) {
    setenv("TRUESUM_MODE", "atomic", 1);
    EXPECT_EQ(Member(rank, {}).Algorithm(TRUESUM_ALL_REDUCE, 8), "atomic_cas");
    setenv("TRUESUM_MODE", "exact", 1);
    EXPECT_EQ(Member(rank, {}, {"TRUESUM_TIMEOUT=1h"}).Algorithm(TRUESUM_ALL_REDUCE, 8),
              "atomic_cas");
    EXPECT_EQ(Member(rank, {}, {"TRUESUM_MODE=exact"}).Algorithm(TRUESUM_ALL_REDUCE, 8),
              "one_shot");
  });
}

TEST_P(Environment, AnUnknownNameGetsTheNearestKnownOne) {
  Fork([](const Rank& rank) {
    setenv("TRUESUM_TIMEOUTS", "5", 1);
    testing::internal::CaptureStderr();
    const Member member(rank, {});
    const std::string log = testing::internal::GetCapturedStderr();
    const size_t unknown = log.find("TRUESUM_TIMEOUTS");
    ASSERT_NE(unknown, std::string::npos) << log;
    EXPECT_NE(log.find("TRUESUM_TIMEOUT", unknown + 1), std::string::npos) << log;
  });
}

TEST_P(Environment, RanksOfTwoNodesAreRefused) {
  Fork([](const Rank& rank) {
    setenv("NCCL_HOSTID", rank.index == kVictim ? "far" : "near", 1);
    Team team = NoTeam();
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {}, team), TRUESUM_UNSUPPORTED, {"node"}));
  });
}

TEST_P(Environment, OneRankCanForbidEitherMemory) {
  Fork([](const Rank& rank) {
    if (rank.index == kVictim) setenv("NCCL_P2P_DISABLE", "1", 1);
    EXPECT_TRUE(Member(rank, {}, {"TRUESUM_ROUTE=peer"}).Check(Call{TRUESUM_ALL_REDUCE, 10}));
    EXPECT_THAT(truesum_last_route(),
                AllOf(HasSubstr("host_exact"), HasSubstr("NCCL_P2P_DISABLE forbids")));
    Team team = NoTeam();
    const char* setting = rank.index == 2 ? "NCCL_SHM_DISABLE=1" : "NCCL_SHM_DISABLE=0";
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {setting}, team), TRUESUM_UNSUPPORTED,
                           {"NCCL_P2P_DISABLE", "rank 1", "NCCL_SHM_DISABLE", "rank 2"}));
  });
}

INSTANTIATE_ON_HOST(Environment, "default");

}  // namespace
}  // namespace truesum::test
