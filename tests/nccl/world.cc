#include "tests/nccl/world.h"

#include <cstdlib>
#include <cstring>

namespace truesum::test {
namespace {

std::unique_ptr<Member> world;

class WorldEnvironment : public testing::Environment {
  void SetUp() override {
    const std::string nodes = test::Environment("TEST_NODES");
    const bool several = !nodes.empty() && nodes.find_first_not_of(nodes[0]) != std::string::npos;
    if (several) setenv("NCCL_HOSTID", nodes.substr(WorldRank(), 1).c_str(), 1);
  }
  void TearDown() override { world.reset(); }
};

const auto* const kEnvironment = testing::AddGlobalTestEnvironment(new WorldEnvironment);

}  // namespace

void WorldTest::SetUp() {
  if (!CanRun()) GTEST_SKIP() << kNoGpu;
  UseDeviceOf(WorldRank());
}

Member& WorldTest::World() {
  if (!world) world = std::make_unique<Member>(NewId(), WorldRank(), WorldSize());
  return *world;
}

ncclUniqueId WorldTest::NewId() {
  ncclUniqueId id{};
  if (WorldRank() == 0) CHECK_NCCL(ncclGetUniqueId(&id));
  std::vector<ncclUniqueId> all(WorldSize());
  MpiAllgather(nullptr, &id, all.data(), sizeof(id));
  return all[0];
}

void WorldTest::Barrier() {
  std::string all(WorldSize(), ' ');
  MpiAllgather(nullptr, "", all.data(), 1);
}

std::string WorldTest::Nodes() {
  const std::string nodes = Environment("TEST_NODES");
  return nodes.empty() ? std::string(WorldSize(), 'a') : nodes;
}

bool WorldTest::OnHostRoute() {
  const auto route = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "truesum_last_route"));
  return strstr(route(), "take the route host_exact") != nullptr;
}

bool WorldTest::OnNetworkRoute() {
  return WorldSize() > 1 && (Nodes().find_first_not_of(Nodes()[0]) != std::string::npos ||
                             Environment("TRUESUM_ROUTE") == "network");
}

}  // namespace truesum::test
