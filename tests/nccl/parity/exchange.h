#ifndef TRUESUM_TESTS_NCCL_PARITY_EXCHANGE_H_
#define TRUESUM_TESTS_NCCL_PARITY_EXCHANGE_H_

#include "tests/nccl/graph.h"
#include "tests/nccl/parity/parity.h"

namespace truesum::test {

// A sum of two ranks, and a message between them.
struct Exchange {
  explicit Exchange(const Member& own, size_t elements = 4)
      : member(own), call(own, Integers()), message(own.device, elements) {}

  void Transfer(int sender, cudaStream_t stream) const {
    const size_t bytes = 2 * message.size();
    CHECK_NCCL(member.rank == sender
                   ? ncclSend(message.data(), bytes, ncclUint8, 1 - sender, member.comm, stream)
                   : ncclRecv(message.data(), bytes, ncclUint8, sender, member.comm, stream));
  }
  void Both(int sender, cudaStream_t stream) const {
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(call.Issue(stream));
    Transfer(sender, stream);
    CHECK_NCCL(ncclGroupEnd());
  }

  enum class Peer { kTransfersFirst, kSumsFirst, kGroupsToo };
  // Rank 0 has both in one group, and rank 1 does as `peer` says.
  void ExpectToComplete(int sender, Peer peer, bool in_graph) {
    const Elements sent = {1, 2, 3, static_cast<uint16_t>(++rounds)};
    call.Fill(rounds);
    message.Write(member.rank == sender ? sent : Elements(4));
    cudaStream_t stream = member.stream.get();
    if (member.rank == 1 && peer != Peer::kGroupsToo) {
      if (peer == Peer::kSumsFirst) CHECK_NCCL(call.Run());
      Transfer(sender, stream);
      member.stream.Synchronize();
      if (peer == Peer::kTransfersFirst) CHECK_NCCL(call.Run());
    } else if (in_graph) {
      const Graph graph(member.stream, [&] { Both(sender, stream); });
      graph.Launch(member.stream);
      member.stream.Synchronize();
    } else {
      Both(sender, stream);
    }
    ASSERT_TRUE(call.Right());
    EXPECT_EQ(message.Read(), sent);
  }

  const Member& member;
  Call call;
  GuardedBuffer message;
  int rounds = 0;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_PARITY_EXCHANGE_H_
