// Many ranks, which only the double can afford.

#include "tests/nccl/network/model.h"
#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

TEST(Scale, EightNodesOfEightSendTheBytesOfTheModel) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  std::string nodes;
  for (char node = 'a'; node < 'i'; ++node) nodes.append(8, node);
  for (const char* mode : {"TRUESUM_MODE=exact", "TRUESUM_MODE=fp32"}) {
    RunMembers(64, OnNodes(nodes, {mode}), [&](const Process&, Member& member) {
      ExpectTheBytesOfTheModel(member, nodes, 1024);
      EXPECT_LE(Counter("bytes.scratch"), 64U << 20);
      // A rank has one message for each other node, in a greeting and in 5 or 6 transfers.
      EXPECT_LE(IF_PRESENT(FakeNcclCalls)("ncclSend"), 7U * 7);
    });
  }
}

}  // namespace
}  // namespace truesum::test
