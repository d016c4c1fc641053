// A communicator's first send, in a group that sets another communicator up.

#include "tests/nccl/parity/exchange.h"

namespace truesum::test {
namespace {

// Rank 0 groups a new communicator's first sum with an older one's sum and first send. Rank 1 makes
// its calls through `peer`. NCCL connects a transfer's ends before a collective's ranks, so the
// receive may come before that first sum.
void ExpectToPassASetUp(const std::vector<std::string>& settings, size_t elements,
                        void (*peer)(const Exchange& exchange, const Call& first)) {
  RunRanks(2, settings, [&](const Process& process) {
    if (process.rank == 1 && !OnDouble()) CHECK_CUDA(cudaDeviceSetLimit(cudaLimitStackSize, 2048));
    const Member older(NewId(process), process.rank, 2);
    const Member newer(NewId(process), process.rank, 2);
    Exchange exchange(older, elements);
    const Call first(newer, Integers());
    const Elements sent = Data{Pattern::kRandomBits, 2, 1}.Input(0, elements);
    ExpectRight(exchange.call);
    exchange.call.Fill(2);
    if (process.rank == 0) {
      exchange.message.Write(sent);
      CHECK_NCCL(ncclGroupStart());
      CHECK_NCCL(first.Issue());
      exchange.Both(0, older.stream.get());
      CHECK_NCCL(ncclGroupEnd());
    } else {
      peer(exchange, first);
    }
    EXPECT_TRUE(first.Right());
    EXPECT_TRUE(exchange.call.Right());
    EXPECT_TRUE(SameBits(exchange.message.Read(), sent));
    ExpectTaken(3);
  });
}

TEST(Parity, AFirstSendPassesAnotherCommunicatorsSetUp) {
  ExpectToPassASetUp({}, 4, [](const Exchange& exchange, const Call& first) {
    exchange.Transfer(0, exchange.member.stream.get());
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(first.Issue());
    CHECK_NCCL(exchange.call.Issue());
    CHECK_NCCL(ncclGroupEnd());
  });
}

TEST(Parity, AFirstSendThatEnlargesTheStacksPassesASetUpAndItsSum) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  ExpectToPassASetUp({"NCCL_MULTI_RANK_GPU_ENABLE=", "TEST_APART=1"}, 4,
                     [](const Exchange& exchange, const Call& first) {
                       exchange.Transfer(0, exchange.member.stream.get());
                       CHECK_NCCL(first.Issue());
                       exchange.member.stream.Synchronize();
                       CHECK_NCCL(exchange.call.Issue());
                     });
}

// The message is longer than NCCL's buffers, so its send ends only once it is received. Streams
// that shared a hardware queue would wait for each other.
TEST(Parity, AFirstSendThatPassesASetUpDoesNotHoldUpItsSum) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  ExpectToPassASetUp({"CUDA_DEVICE_MAX_CONNECTIONS=32"}, 16 << 20,
                     [](const Exchange& exchange, const Call& first) {
                       CHECK_NCCL(exchange.call.Issue());
                       exchange.Transfer(0, exchange.member.stream.get());
                       CHECK_NCCL(first.Issue());
                     });
}

}  // namespace
}  // namespace truesum::test
