// The programs in this folder work under plain NCCL, and so must work with truesum. They run both
// with and without the preload, and sum small integers, which NCCL gets right too.

#ifndef TRUESUM_TESTS_NCCL_PARITY_PARITY_H_
#define TRUESUM_TESTS_NCCL_PARITY_PARITY_H_

#include "tests/nccl/scenario.h"

namespace truesum::test {

inline Spec Integers(size_t count = 1024, Collective collective = kAllReduce) {
  return {collective, count, ncclSum, Pattern::kSmallIntegers};
}

inline void ExpectRight(const Call& call) {
  CHECK_NCCL(call.Run());
  EXPECT_TRUE(call.Right());
}

// Under the preload, truesum must have taken so many calls.
inline void ExpectTaken(uint64_t calls) {
  if (dlsym(RTLD_DEFAULT, "truesum_counter") == nullptr) return;
  EXPECT_EQ(Counter("calls.taken"), calls);
}

// Sums a 1 from each rank.
template <class Number>
void ExpectSumOfOnes(const Member& member, ncclDataType_t type) {
  const GuardedBuffer buffer(member.device, sizeof(Number) / 2);
  Elements bits(buffer.size());
  Number value = 1;
  memcpy(bits.data(), &value, sizeof value);
  buffer.Write(bits);
  CHECK_NCCL(Settle(member.comm, ncclAllReduce(buffer.data(), buffer.data(), 1, type, ncclSum,
                                               member.comm, member.stream.get())));
  member.stream.Synchronize();
  memcpy(&value, buffer.Read().data(), sizeof value);
  EXPECT_EQ(value, static_cast<Number>(member.size));
}

// Rank 0 makes the call before the others do, and must not have to wait for them.
inline void ExpectToReturnBeforeLatePeers(const Process& process,
                                          const std::function<ncclResult_t()>& call) {
  process.Barrier();
  if (process.rank != 0) SleepMilliseconds(2000);
  const auto start = std::chrono::steady_clock::now();
  CHECK_NCCL(call());
  EXPECT_LT(SecondsSince(start), 1.5);
}

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_PARITY_PARITY_H_
