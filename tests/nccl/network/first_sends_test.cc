// A group with a communicator's sum and first send between two nodes, and a newer communicator's
// first collective. Plain NCCL hangs in some of these orders.

#include "tests/nccl/parity/exchange.h"

namespace truesum::test {
namespace {

// How rank 1 orders the calls that rank 0 makes in one group.
enum class Peer { kGroupsToo, kReceivesFirst, kNewerLast, kSumsFirst };

struct Crossing {
  bool newer_gathers = false;  // Its first collective is NCCL's.
  bool older_gathers = false;  // NCCL has a collective of this one too.
  bool blocking = true;
  bool captured = false;
};

ncclResult_t Gather(const Member& member, const GuardedBuffer& all) {
  return ncclAllGather(all.data() + member.rank, all.data(), 2, ncclUint8, member.comm,
                       member.stream.get());
}

void ExpectToCross(const Process& process, const Crossing& crossing, Peer peer) {
  ncclConfig_t config = NonBlocking();
  config.blocking = crossing.blocking ? 1 : 0;
  const Member older(NewId(process), process.rank, 2, &config);
  const Member newer(NewId(process), process.rank, 2, &config);
  // A send that is longer than NCCL's buffers ends only once it is received.
  Exchange exchange(older, peer == Peer::kSumsFirst ? 16 << 20 : 4);
  const Call first(newer, Integers());
  const GuardedBuffer of_older(older.device, 2);
  const GuardedBuffer of_newer(newer.device, 2);
  CHECK_NCCL(Settle(older.comm, exchange.call.Issue()));
  CHECK_NCCL(Settle(older.comm, Gather(older, of_older)));
  older.stream.Synchronize();
  exchange.call.Fill(2);
  const Elements sent = Data{Pattern::kRandomBits, 2, 1}.Input(0, exchange.message.size());
  exchange.message.Write(process.rank == 0 ? sent : Elements(sent.size()));
  for (const GuardedBuffer* all : {&of_older, &of_newer})
    all->Write(process.rank == 0 ? Elements{5, 0} : Elements{0, 6});

  const auto group = [&](bool sum, bool transfer, bool with_newer) {
    CHECK_NCCL(ncclGroupStart());
    if (with_newer) CHECK_NCCL(crossing.newer_gathers ? Gather(newer, of_newer) : first.Issue());
    if (sum && crossing.older_gathers) CHECK_NCCL(Gather(older, of_older));
    if (sum) CHECK_NCCL(exchange.call.Issue());
    if (transfer) exchange.Transfer(0, older.stream.get());
    const ncclResult_t result = ncclGroupEnd();
    for (const Member* member : {&older, &newer}) CHECK_NCCL(Settle(member->comm, result));
  };
  const auto issue = [&] {
    if (process.rank == 0 || peer == Peer::kGroupsToo) return group(true, true, true);
    if (peer == Peer::kSumsFirst) group(true, false, false);
    group(peer == Peer::kNewerLast, true, false);
    group(peer == Peer::kReceivesFirst, false, true);
  };
  if (crossing.captured) {
    const Graph graph(older.stream, issue);
    graph.Launch(older.stream);
    older.stream.Synchronize();
  } else {
    issue();
  }
  EXPECT_TRUE(exchange.call.Right());
  EXPECT_TRUE(SameBits(exchange.message.Read(), sent));
  newer.stream.Synchronize();
  if (crossing.older_gathers) {
    EXPECT_EQ(of_older.Read(), (Elements{5, 6}));
  }
  if (crossing.newer_gathers) {
    EXPECT_EQ(of_newer.Read(), (Elements{5, 6}));
  } else {
    EXPECT_TRUE(first.Right());
  }
}

void ExpectToCross(const std::vector<Crossing>& crossings, const std::vector<Peer>& peers,
                   const std::vector<std::string>& settings = {}) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  RunRanks(2, OnNodes("ab", settings), [&](const Process& process) {
    uint64_t sums = 0;
    for (const Crossing& crossing : crossings) {
      for (const Peer peer : peers) {
        ExpectToCross(process, crossing, peer);
        ExpectTaken(sums += crossing.newer_gathers ? 2 : 3);
      }
    }
  });
}

TEST(BetweenNodes, AFirstSendPassesASetUp) {
  ExpectToCross({{false}, {true, true}}, {Peer::kGroupsToo, Peer::kReceivesFirst});
}

TEST(BetweenNodes, AFirstSendPassesASetUpWithoutBlocking) {
  ExpectToCross({{false, true, false}, {true, false, false}},
                {Peer::kGroupsToo, Peer::kReceivesFirst});
}

TEST(BetweenNodes, AFirstSendPassesASetUpInAGraph) {
  ExpectToCross({{false, false, true, true}, {true, true, true, true}},
                {Peer::kGroupsToo, Peer::kReceivesFirst, Peer::kNewerLast, Peer::kSumsFirst});
}

// Here a sum waits on the GPU during the set-up, so the two must not share a hardware queue.
TEST(BetweenNodes, AFirstSendThatPassesASetUpDoesNotHoldUpItsSum) {
  ExpectToCross({{false}, {true, true}}, {Peer::kGroupsToo, Peer::kNewerLast, Peer::kSumsFirst},
                {"CUDA_DEVICE_MAX_CONNECTIONS=32"});
}

}  // namespace
}  // namespace truesum::test
