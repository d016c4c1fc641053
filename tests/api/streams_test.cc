// What only a GPU has: graphs, streams, kinds of memory, and the cap on blocks.

#include <algorithm>
#include <cstdlib>

#include "tests/api/fixture.h"

namespace truesum::test {
namespace {

class Graph {
 public:
  Graph(const Member& member, const std::vector<Job>& jobs) {
    CHECK_CUDA(cudaStreamBeginCapture(member.stream(), cudaStreamCaptureModeGlobal));
    for (const Job& job : jobs) EXPECT_TRUE(Succeeded(job.Issue(member.team(), member.stream())));
    cudaGraph_t graph = nullptr;
    CHECK_CUDA(cudaStreamEndCapture(member.stream(), &graph));
    graph_.reset(graph);
    cudaGraphExec_t executable = nullptr;
    CHECK_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    executable_.reset(executable);
  }

  void Launch(cudaStream_t stream) const { CHECK_CUDA(cudaGraphLaunch(executable_.get(), stream)); }

  // The blocks of its largest kernel.
  unsigned MostBlocks() const {
    size_t count = 0;
    CHECK_CUDA(cudaGraphGetNodes(graph_.get(), nullptr, &count));
    std::vector<cudaGraphNode_t> nodes(count);
    CHECK_CUDA(cudaGraphGetNodes(graph_.get(), nodes.data(), &count));
    unsigned most = 0;
    for (cudaGraphNode_t node : nodes) {
      cudaGraphNodeType type{};
      CHECK_CUDA(cudaGraphNodeGetType(node, &type));
      if (type != cudaGraphNodeTypeKernel) continue;
      // This program's CUDA runtime does not know the library's kernels; the driver does.
      CUDA_KERNEL_NODE_PARAMS kernel{};
      CALL_DRIVER(cuGraphKernelNodeGetParams, node, &kernel);
      most = std::max(most, kernel.gridDimX * kernel.gridDimY * kernel.gridDimZ);
    }
    return most;
  }

 private:
  std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph_{nullptr, cudaGraphDestroy};
  std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)> executable_{
      nullptr, cudaGraphExecDestroy};
};

void Delay(cudaStream_t stream) {
  CHECK_CUDA(cudaLaunchHostFunc(stream, [](void*) { SleepMs(1); }, nullptr));
}

using Graphs = RanksTest;

TEST_P(Graphs, ReplayWithNewInputsAndEagerCallsBetween) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), LowThresholds());
    const Stream other = NewStream(rank.device);
    std::vector<Job> jobs;
    for (const Call& call : {Call{TRUESUM_ALL_REDUCE, 9},
                             {TRUESUM_REDUCE_SCATTER, 5001, TRUESUM_AVG},
                             {TRUESUM_ALL_REDUCE, 3000, TRUESUM_AVG, true},
                             {TRUESUM_ALL_REDUCE, 20000, TRUESUM_SUM, false, 0, 0, true},
                             {TRUESUM_REDUCE_SCATTER, 16}}) {
      jobs.push_back(member.Prepare(call));
    }
    const Graph graph(member, jobs);  // These are the team's first calls.
    for (int replay = 0; replay < 100; ++replay) {
      for (Job& job : jobs) {
        Call period = job.call();
        period.count = std::min<size_t>(period.count, 101);
        job.Load(member.ValuesFor(period, replay));
      }
      const Job eager = member.Prepare(MixedCall(rank, replay));
      cudaStream_t eager_stream = replay % 4 < 2 ? member.stream() : other.get();
      const bool eager_first = replay % 2 == 0;
      if (rank.index == replay % rank.size) Delay(eager_first ? eager_stream : member.stream());
      if (!eager_first) graph.Launch(member.stream());
      ASSERT_TRUE(Succeeded(eager.Issue(member.team(), eager_stream)));
      if (eager_first) graph.Launch(member.stream());
      CHECK_CUDA(cudaStreamSynchronize(other.get()));
      ASSERT_TRUE(Succeeded(member.Finish())) << "replay " << replay;
      ASSERT_TRUE(eager.Verify()) << "replay " << replay;
      for (const Job& job : jobs) ASSERT_TRUE(job.Verify()) << "replay " << replay;
    }
  });
}

INSTANTIATE_ON_GPU(Graphs, "default", "atomic_native", "host_two_shot");

using Streams = RanksTest;

TEST_P(Streams, CallsOnSeveralRunInIssueOrder) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    const Stream other = NewStream(rank.device);
    const cudaStream_t streams[] = {member.stream(), other.get(), nullptr};
    std::vector<Job> jobs;
    jobs.reserve(12);
    for (int step = 0; step < 12; ++step) jobs.push_back(member.Prepare(MixedCall(rank, step)));
    for (size_t step = 0; step < jobs.size(); ++step) {
      cudaStream_t stream = streams[step < 8 ? step % 2 : step % 3];
      if (stream == streams[rank.index % 2]) Delay(stream);
      ASSERT_TRUE(Succeeded(jobs[step].Issue(member.team(), stream)));
    }
    CHECK_CUDA(cudaDeviceSynchronize());
    ASSERT_TRUE(Succeeded(member.Finish()));
    for (const Job& job : jobs) ASSERT_TRUE(job.Verify());
  });
}

TEST_P(Streams, ACallSeesTheResultOfTheOneBefore) {
  OnTeam([](Member& member) {
    // The mean of equal values is that value, so the first call's result must last.
    const Rank& rank = member.rank();
    const Elements mine = {ToBf16(static_cast<float>(2 * rank.index))};
    const Elements mean = {ToBf16(static_cast<float>(rank.size - 1))};
    const Job job = member.Prepare({TRUESUM_ALL_REDUCE, 30001, TRUESUM_AVG, true}, {mine, mean});
    for (int repeat = 0; repeat < 50; ++repeat) {
      ASSERT_TRUE(Succeeded(job.Issue(member.team(), member.stream())));
    }
    ASSERT_TRUE(member.Check(job));
  });
}

INSTANTIATE_ON_GPU(Streams, );

using Memory = RanksTest;

TEST_P(Memory, NeedNotBeExportable) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    const size_t bytes = GuardedBuffer::BytesFor(1 << 20);
    const auto mapped = Allocate(rank.device, bytes, Allocator::kMemMap);
    const auto pooled = Allocate(rank.device, bytes, Allocator::kMallocAsync);
    for (const truesum_collective collective : kCollectives) {
      for (const size_t count : {33, 60001}) {
        const Call call{collective, count};
        const bool swap = (rank.index + collective) % 2 == 0;
        Job job(rank, call, {swap ? mapped : pooled, rank.device, call.InputCount(rank.size)},
                GuardedBuffer(swap ? pooled : mapped, rank.device, count));
        job.Load(member.ValuesFor(call));
        ASSERT_TRUE(member.Check(job));
      }
    }
  });
}

INSTANTIATE_ON_GPU(Memory, "default", "pipeline", "atomic_native");

// Runs calls of all sizes, and expects that the largest launch has `cap` blocks or fewer.
void ExpectBlocksWithin(Member& member, unsigned cap) {
  std::vector<Job> jobs;
  for (const truesum_collective collective : kCollectives) {
    for (const size_t input_count : {1000, 16000, 800'000}) {
      for (const bool team_buffers : {false, true}) {
        Call call{collective, 0, TRUESUM_SUM, true, 0, 0, team_buffers};
        call.count = input_count / call.Slices(member.rank().size);
        jobs.push_back(member.Prepare(call));
      }
    }
  }
  const Graph graph(member, jobs);
  EXPECT_GE(graph.MostBlocks(), 1);
  EXPECT_LE(graph.MostBlocks(), cap);
  graph.Launch(member.stream());
  ASSERT_TRUE(Succeeded(member.Finish()));
  for (const Job& job : jobs) ASSERT_TRUE(job.Verify());
}

using Blocks = RanksTest;

TEST_P(Blocks, StayWithinNcclsCap) {
  const char* cap = std::getenv("NCCL_MAX_CTAS");
  OnTeam([&](Member& member) { ExpectBlocksWithin(member, cap == nullptr ? 32 : std::stoi(cap)); });
}

TEST_P(Blocks, StayWithinTheLowestCapOfAnyRank) {
  OnRanks([&](const Rank& rank) {
    Settings settings = LowThresholds();
    settings.emplace_back(rank.IsLast() ? "TRUESUM_MAX_BLOCKS=3" : "TRUESUM_MAX_BLOCKS=7");
    Member member(rank, route(), settings);
    ExpectBlocksWithin(member, 3);
  });
}

INSTANTIATE_ON_GPU(Blocks, "default", "atomic_native");

}  // namespace
}  // namespace truesum::test
