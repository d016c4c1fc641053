#include "plugin/plan/links.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "tests/support/data.h"

namespace truesum::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Topology kPeer = Topology::kPeerMemory;
constexpr Topology kHost = Topology::kHostMemory;

// A machine with a rank for each GPU. Each GPU has a root port of its own, unless it is moved.
struct Machine {
  Machine(int gpus, int per_socket, Access access) : outlooks(gpus) {
    team.ranks = gpus;
    for (int gpu = 0; gpu < gpus; ++gpu) {
      GpuTopology& topology = outlooks[gpu].topology;
      topology.numa_node = gpu / per_socket;
      topology.knows_nvlinks = true;
      Move(gpu, fmt::format("root{}", gpu));
      for (int peer = 0; peer < gpus; ++peer)
        outlooks[gpu].access[peer] = peer == gpu ? Access::kSameMemory : access;
    }
  }

  void Move(int gpu, const std::string& ports) {
    GpuTopology& topology = outlooks[gpu].topology;
    snprintf(topology.pci_path, sizeof topology.pci_path, "pci%d/%s/gpu%d", topology.numa_node,
             ports.c_str(), gpu);
  }

  Machine& Each(const std::function<void(int gpu, GpuTopology&)>& change) {
    for (int gpu = 0; gpu < team.ranks; ++gpu) change(gpu, outlooks[gpu].topology);
    return *this;
  }

  Routing Choose(RouteWish wish = RouteWish::kAuto, std::optional<LinkKind> level = {}) {
    team.settings.route = wish;
    team.peer_level = level;
    return ChooseRoutes(team, outlooks);
  }

  TeamFacts team;
  std::vector<Outlook> outlooks;
};

Machine OnOneSwitch(int gpus) {
  Machine machine(gpus, gpus, Access::kPlain);
  for (int gpu = 0; gpu < gpus; ++gpu) machine.Move(gpu, fmt::format("root/up/down{}", gpu));
  return machine;
}

TEST(Links, ThroughNvswitchTakePeerMemoryUntimed) {
  // A container may hide the peers from CUDA, and NVML may be missing, but not both at once.
  Machine hidden(8, 4, Access::kHidden);
  hidden.Each([](int, GpuTopology& topology) { topology.on_nvswitch = true; });
  Machine without_nvml(8, 4, Access::kAtomics);
  without_nvml.Each([](int, GpuTopology& topology) { topology.knows_nvlinks = false; });
  for (Machine* machine : {&hidden, &without_nvml}) {
    const Routing routing = machine->Choose();
    EXPECT_THAT(routing.candidates, ElementsAre(kPeer, kHost));
    EXPECT_FALSE(routing.timed || routing.over_pcie);
    EXPECT_EQ(routing.links, "28 NVL");
    EXPECT_EQ(routing.atomics, machine == &without_nvml);
    EXPECT_EQ(machine->Choose(RouteWish::kAuto, LinkKind::kNvlink).candidates[0], kPeer);
  }
}

TEST(Links, OfWhichNothingIsKnownAreTimed) {
  Machine machine(8, 4, Access::kHidden);
  const Routing routing = machine.Each([](int, GpuTopology& topology) { topology = {}; }).Choose();
  EXPECT_THAT(routing.candidates, ElementsAre(kPeer, kHost));
  EXPECT_TRUE(routing.timed && routing.hidden_peers);
}

TEST(Links, ThatOneRankCouldNotLearnKeepPeerMemoryOpen) {
  Machine machine(8, 4, Access::kHidden);
  machine.Each([](int gpu, GpuTopology& topology) {
    topology.knows_nvlinks = topology.on_nvswitch = gpu != 5;
  });
  const Routing routing = machine.Choose();
  EXPECT_THAT(routing.candidates, ElementsAre(kPeer, kHost));
  EXPECT_TRUE(routing.timed);
  EXPECT_EQ(routing.links, "21 NVL, 3 PHB, 4 SYS, and any NVLinks that NVML could not describe");
}

TEST(Links, NeedBeSeenOnlyFromOneEndOfABridge) {
  for (const int seeing : {0, 1}) {
    Machine machine(2, 2, Access::kHidden);
    snprintf(machine.outlooks[seeing].topology.nvlink_ends[0], 16, "gpu%d", 1 - seeing);
    machine.outlooks[1 - seeing].topology.knows_nvlinks = false;
    EXPECT_EQ(machine.Choose().links, "1 NVL");
  }
}

TEST(Links, ToHiddenPeersFailQuietlyOnlyIfCudaCannotMapThemOverPcie) {
  const Status unmapped = {TRUESUM_CUDA_ERROR, "cannot map"};
  Machine machine = OnOneSwitch(2);
  EXPECT_TRUE(machine.Choose().Surprises(unmapped));
  machine.outlooks[0].access[1] = machine.outlooks[1].access[0] = Access::kHidden;
  EXPECT_FALSE(machine.Choose().Surprises(unmapped));
  EXPECT_TRUE(machine.Choose().Surprises({TRUESUM_UNSUPPORTED, "a sum was wrong"}));
  machine.Each([](int, GpuTopology& topology) { topology.on_nvswitch = true; });
  EXPECT_TRUE(machine.Choose().Surprises(unmapped));
  EXPECT_FALSE(machine.Choose().Surprises({}));
}

TEST(Links, InNvlinkPairsStillCrossTheHostBridge) {
  Machine machine(4, 4, Access::kPlain);
  machine.Each([](int gpu, GpuTopology& topology) {
    snprintf(topology.nvlink_ends[3], 16, "gpu%d", gpu ^ 1);
  });
  const Routing routing = machine.Choose();
  EXPECT_EQ(routing.links, "2 NVL, 4 PHB");
  EXPECT_THAT(routing.candidates, ElementsAre(kHost));
  EXPECT_EQ(routing.closed,
            "the link of ranks 0 and 2 is PHB, and NCCL_P2P_LEVEL is PXB by default");
  machine.team.ranks = 2;
  EXPECT_EQ(machine.Choose().candidates[0], kPeer);
  EXPECT_FALSE(machine.Choose().timed);
}

TEST(Links, BelowPcieSwitchesAreTimed) {
  Machine machine = OnOneSwitch(4);
  EXPECT_EQ(machine.Choose().links, "6 PIX");
  EXPECT_TRUE(machine.Choose().timed);
  EXPECT_THAT(machine.Choose(RouteWish::kAuto, LinkKind::kNvlink).candidates, ElementsAre(kHost));
  machine.Move(3, "root/up/down3/up/down0");
  EXPECT_EQ(machine.Choose().links, "3 PIX, 3 PXB");
  EXPECT_TRUE(machine.Choose().timed);
  EXPECT_THAT(machine.Choose(RouteWish::kAuto, LinkKind::kOneSwitch).candidates,
              ElementsAre(kHost));
}

TEST(Links, AcrossSocketsNeedALevelOrAWish) {
  Machine machine(8, 4, Access::kPlain);
  EXPECT_EQ(machine.Choose().links, "12 PHB, 16 SYS");
  EXPECT_THAT(machine.Choose().candidates, ElementsAre(kHost));
  EXPECT_THAT(machine.Choose(RouteWish::kAuto, LinkKind::kHostBridge).closed,
              HasSubstr("ranks 0 and 4 is SYS"));
  EXPECT_TRUE(machine.Choose(RouteWish::kAuto, LinkKind::kSockets).timed);
  EXPECT_TRUE(machine.Choose(RouteWish::kTimed).timed);
  EXPECT_EQ(machine.Choose(RouteWish::kPeer).candidates[0], kPeer);
  EXPECT_FALSE(machine.Choose(RouteWish::kPeer).timed);
  // A level that was set may be all that keeps a broken link out of use.
  EXPECT_THAT(machine.Choose(RouteWish::kPeer, LinkKind::kSwitches).candidates, ElementsAre(kHost));
}

TEST(Links, OfTwoGpusOnAmdProcessorsMayCrossAnything) {
  const auto timed = [](int gpus) {
    Machine machine(gpus, 1, Access::kPlain);
    return machine.Each([](int, GpuTopology& topology) { topology.amd_cpu = true; }).Choose().timed;
  };
  EXPECT_TRUE(timed(2));
  EXPECT_FALSE(timed(3));
  EXPECT_FALSE(Machine(2, 1, Access::kPlain).Choose().timed);
}

TEST(Links, WithoutPeerAccessLeaveHostMemoryAlone) {
  Machine one_way = OnOneSwitch(3);
  one_way.outlooks[2].access[1] = Access::kNone;
  Machine mig(2, 2, Access::kHidden);
  mig.Each([](int, GpuTopology& topology) { topology.mig = topology.on_nvswitch = true; });
  for (Machine* machine : {&one_way, &mig}) {
    const Routing routing = machine->Choose(RouteWish::kPeer);
    EXPECT_THAT(routing.candidates, ElementsAre(kHost));
    EXPECT_THAT(routing.closed, HasSubstr("no peer access"));
    machine->team.host_veto = {TRUESUM_UNSUPPORTED, "NCCL_SHM_DISABLE"};
    EXPECT_THAT(machine->Choose().candidates, IsEmpty());
  }
}

TEST(Links, NeverOpenWhatIsForbiddenAndAlwaysGiveAReason) {
  for (uint64_t trial = 0; trial < 2000 && !HasFailure(); ++trial) {
    int stream = 0;
    const auto draw = [&](uint64_t bound) {
      return static_cast<int>(Hash(15, ++stream, trial) % bound);
    };
    Machine machine(2 + draw(15), 1 + draw(8), static_cast<Access>(draw(5)));
    machine.Each([&](int gpu, GpuTopology& topology) {
      topology.on_nvswitch = trial % 3 == 0;
      if (trial % 2 == 0) machine.Move(gpu, fmt::format("root/up/down{}/up/down{}", draw(2), gpu));
    });
    TeamFacts& team = machine.team;
    for (Status* veto : {&team.peer_veto, &team.host_veto}) {
      if (draw(4) == 0) *veto = {TRUESUM_UNSUPPORTED, "a veto"};
    }
    const auto level = static_cast<LinkKind>(1 + draw(5));
    const Routing routing = machine.Choose(static_cast<RouteWish>(draw(5)), level);
    const auto has = [&](Topology route) {
      return std::count(routing.candidates.begin(), routing.candidates.end(), route) == 1;
    };
    SCOPED_TRACE(trial);
    EXPECT_EQ(has(kHost), team.host_veto.ok());
    EXPECT_EQ(routing.closed.empty(), has(kHost) && has(kPeer));
    EXPECT_EQ(routing.timed || !routing.preference.empty(), routing.closed.empty());
    for (int a = 0; a < team.ranks; ++a) {
      const LinkKind link = LinkBetween(machine.outlooks, 0, a);
      EXPECT_EQ(link, LinkBetween(machine.outlooks, a, 0));
      EXPECT_TRUE(!has(kPeer) || (link <= level && team.peer_veto.ok()));
    }
  }
}

}  // namespace
}  // namespace truesum::test
