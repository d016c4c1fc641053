// NCCL's settings bind truesum too. Only a GPU shows these.

#include <fstream>
#include <utility>

#include "tests/nccl/graph.h"
#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

class NcclsSettings : public testing::Test {
 protected:
  void SetUp() override {
    if (OnDouble()) GTEST_SKIP() << kNoGpu;
  }
};

// What the kernel of a long sum is launched with.
struct Launch {
  explicit Launch(const Member& member) {
    const Call call(member, {kAllReduce, 4 << 20});
    const Graph graph(member.stream, [&] { CHECK_NCCL(call.Issue()); });
    cudaGraphNode_t node = graph.NodesOfType(cudaGraphNodeTypeKernel).at(0);
    // This program's CUDA runtime does not know the library's kernels, but the driver does.
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CUkernelNodeAttrValue value{};
    CALL_DRIVER(cuGraphKernelNodeGetParams, node, &kernel);
    CALL_DRIVER(cuGraphKernelNodeGetAttribute, node, CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, &value);
    blocks = static_cast<int>(kernel.gridDimX);
    sync_domain = value.memSyncDomain;
    event_nodes = graph.NodesOfType(cudaGraphNodeTypeWaitEvent).size() +
                  graph.NodesOfType(cudaGraphNodeTypeEventRecord).size();
    graph.Launch(member.stream);
    EXPECT_TRUE(call.Right());
  }

  int blocks;
  int sync_domain;
  size_t event_nodes;
};

int Attribute(const Member& member, cudaDeviceAttr attribute) {
  int value = 0;
  CHECK_CUDA(cudaDeviceGetAttribute(&value, attribute, member.device));
  return value;
}

TEST_F(NcclsSettings, InItsFileLimitBlocksAndChooseTheSyncDomain) {
  const std::string path = testing::TempDir() + "nccl conf " + std::to_string(getpid());
  std::ofstream(path) << "NCCL_MAX_NCHANNELS=3\nNCCL_MEM_SYNC_DOMAIN=0\n";
  RunMembers(2, {"NCCL_CONF_FILE=" + path}, [](const Process&, Member& member) {
    const Launch launch(member);
    EXPECT_EQ(launch.blocks, 3);
    EXPECT_EQ(launch.sync_domain, 0);
  });
  std::remove(path.c_str());
}

TEST_F(NcclsSettings, InAConfigLimitBlocksAndTurnOffGraphMixing) {
  RunMembers(2, {}, [](const Process& process, Member& member) {
    const Launch usual(member);
    EXPECT_EQ(usual.event_nodes, 2U);
    EXPECT_EQ(usual.sync_domain, Attribute(member, cudaDevAttrComputeCapabilityMajor) >= 9 ? 1 : 0);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = 2;
    config.graphUsageMode = 0;
    const Launch configured(Member(NewId(process), process.rank, 2, &config));
    EXPECT_EQ(configured.blocks, 2);
    EXPECT_EQ(configured.event_nodes, 0U);
  });
}

TEST_F(NcclsSettings, WithoutGraphMixingAllowASumInAConditionalNode) {
  RunMembers(2, {"NCCL_GRAPH_MIXING_SUPPORT=0"}, [](const Process&, Member& member) {
    const Call call(member);
    cudaGraph_t graph = nullptr;
    CHECK_CUDA(cudaGraphCreate(&graph, 0));
    cudaGraphNodeParams condition = {};
    condition.type = cudaGraphNodeTypeConditional;
    condition.conditional.type = cudaGraphCondTypeIf;
    condition.conditional.size = 1;
    CHECK_CUDA(cudaGraphConditionalHandleCreate(&condition.conditional.handle, graph, 1,
                                                cudaGraphCondAssignDefault));
    cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
    CHECK_CUDA(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &condition));
#else
    CHECK_CUDA(cudaGraphAddNode(&node, graph, nullptr, 0, &condition));
#endif
    cudaGraph_t body = condition.conditional.phGraph_out[0];
    CHECK_CUDA(cudaStreamBeginCaptureToGraph(member.stream.get(), body, nullptr, nullptr, 0,
                                             cudaStreamCaptureModeGlobal));
    CHECK_NCCL(call.Issue());
    CHECK_CUDA(cudaStreamEndCapture(member.stream.get(), &body));
    cudaGraphExec_t executable = nullptr;
    CHECK_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CHECK_CUDA(cudaGraphLaunch(executable, member.stream.get()));
    EXPECT_TRUE(call.Right());
    CHECK_CUDA(cudaGraphExecDestroy(executable));
    CHECK_CUDA(cudaGraphDestroy(graph));
  });
}

TEST_F(NcclsSettings, MayOrderTheLaunchesOfTwoCommunicators) {
  for (const bool ordered : {false, true}) {
    RunMembers(2, {ordered ? "NCCL_LAUNCH_ORDER_IMPLICIT=1" : "NCCL_LAUNCH_ORDER_IMPLICIT=0"},
               [&](const Process& process, Member& member) {
                 const Member other(NewId(process), process.rank, 2);
                 const Call first(member);
                 const Call second(other);
                 // A communicator's first collective sets it up, which can take a second too.
                 for (const Member* each : {&std::as_const(member), &other})
                   CHECK_NCCL(Call(*each).Run());
                 process.Barrier();
                 const auto start = std::chrono::steady_clock::now();
                 member.stream.Delay(1000);
                 CHECK_NCCL(first.Issue());
                 CHECK_NCCL(second.Run());
                 EXPECT_EQ(SecondsSince(start) >= 1, ordered);
                 EXPECT_TRUE(first.Right());
                 EXPECT_TRUE(second.Right());
               });
  }
}

// Under MPS the first setting makes the GPU small. Each rank's kernels start in another order.
TEST_F(NcclsSettings, ByDefaultLeaveRoomForASecondCommunicatorOnASmallGpu) {
  RunMembers(2, {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=24", "NCCL_MAX_CTAS="},
             [](const Process& process, Member& member) {
               const Member other(NewId(process), process.rank, 2);
               EXPECT_LE(4 * Launch(member).blocks,
                         Attribute(member, cudaDevAttrMultiProcessorCount));
               const Call calls[] = {Call(member, {kAllReduce, 4 << 20}),
                                     Call(other, {kAllReduce, 4 << 20})};
               for (int round = 0; round < 3; ++round) {
                 (process.rank == 0 ? member : other).stream.Delay(200);
                 for (const Call& call : calls) CHECK_NCCL(call.Issue());
                 for (const Call& call : calls) EXPECT_TRUE(call.Right());
               }
             });
}

}  // namespace
}  // namespace truesum::test
