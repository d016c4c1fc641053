// A fixture for tests under mpirun that share one communicator of all ranks.
//
// TEST_NODES simulates nodes, with a letter for each rank: "aabb" is two nodes of two ranks.

#ifndef TRUESUM_TESTS_NCCL_WORLD_H_
#define TRUESUM_TESTS_NCCL_WORLD_H_

#include "tests/nccl/harness.h"
#include "tests/support/mpi_main.h"

namespace truesum::test {

class WorldTest : public testing::Test {
 protected:
  void SetUp() override;

  static Member& World();

  // Collective: the same new id on every rank.
  static ncclUniqueId NewId();
  static void Barrier();

  // A letter for each rank.
  static std::string Nodes();
  static bool OnNetworkRoute();
  static bool OnHostRoute();
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_WORLD_H_
