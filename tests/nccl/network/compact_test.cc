// TRUESUM_MODE=compact: exact while the spare room lasts, and honest when it does not.

#include "tests/nccl/network/model.h"
#include "tests/nccl/summaries.h"

namespace truesum::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr char kCompact[] = "TRUESUM_MODE=compact";

Elements Reduced(const Member& member, const Elements& input, Collective collective, ncclRedOp_t op,
                 ncclResult_t* result = nullptr) {
  const size_t count = collective == kAllReduce ? input.size() : input.size() / member.size;
  const GuardedBuffer send(member.device, input.size());
  const GuardedBuffer recv(member.device, count);
  send.Write(input);
  const ncclResult_t issued = (collective == kAllReduce ? ncclAllReduce : ncclReduceScatter)(
      send.data(), recv.data(), count, ncclBfloat16, op, member.comm, member.stream.get());
  member.stream.Synchronize();
  if (result == nullptr) CHECK_NCCL(issued);
  if (result != nullptr) *result = issued != ncclSuccess ? issued : member.AsyncError();
  return recv.Read();
}

// One element in 50 is of a pattern whose node sums are seldom exact.
TEST(Compact, HasTheBitsOfExactWhereFewSumsAreHard) {
  for (const std::string nodes : {"aaaabbbb", "babbabab"}) {
    RunMembers(8, OnNodes(nodes, {kCompact, "TRUESUM_EXCHANGE_BYTES=0"}),
               [](const Process&, Member& member) {
                 constexpr size_t kSlice = 3003;
                 const auto data = [](size_t i) {
                   return Data{
                       i % 50 == 0 ? kPatterns[i / 50 % kPatterns.size()] : Pattern::kNormal, 8, 3};
                 };
                 Elements input(8 * kSlice);
                 Elements sums(input.size());
                 Elements means(input.size());
                 for (size_t i = 0; i < input.size(); ++i) {
                   input[i] = data(i).At(member.rank, i);
                   sums[i] = data(i).Expected(Reduction::kSum, 1, i)[0];
                   means[i] = data(i).Expected(Reduction::kAvg, 1, i)[0];
                 }
                 EXPECT_TRUE(SameBits(Reduced(member, input, kAllReduce, ncclAvg), means));
                 const uint16_t* own = &sums[member.rank * kSlice];
                 EXPECT_TRUE(SameBits(Reduced(member, input, kReduceScatter, ncclSum),
                                      Elements(own, own + kSlice)));
                 EXPECT_EQ(Counter("calls.compact"), 2U);
                 EXPECT_EQ(Counter("elements.inexact"), 0U);
               });
  }
}

// On nodes aaab, a row of this many elements has room for so many entries.
constexpr size_t kRow = 4096;
constexpr size_t kRoom = kRow / 8 * 5 / 6;

// The first `hard` sums of rank 3's slice are 1, of which node sums in fp32 make 0. Rank 0's slice
// has one such sum, and all others are 4.
Elements InputWith(size_t hard, int rank) {
  const uint16_t addend = ToBf16(std::array{0x1p100F, 1.0F, 0.0F, -0x1p100F}[rank]);
  Elements input(4 * kRow, ToBf16(1));
  std::fill_n(&input[3 * kRow], hard, addend);
  input[7] = addend;
  return input;
}

TEST(Compact, CountsJustTheElementsOfARowThatOverflows) {
  const auto logs =
      RunMembers(4, OnNodes("aaab", {kCompact, kJson}), [](const Process&, Member& member) {
        size_t inexact = 0;
        for (const size_t hard : {kRoom, kRoom + 1, size_t{1}, kRow}) {
          Elements expected(kRow, ToBf16(4));
          if (member.rank == 0) expected[7] = ToBf16(1);
          if (member.rank == 3) std::fill_n(expected.begin(), hard, ToBf16(hard > kRoom ? 0 : 1));
          if (member.rank == 3 && hard > kRoom) inexact += hard;
          EXPECT_TRUE(SameBits(
              Reduced(member, InputWith(hard, member.rank), kReduceScatter, ncclSum), expected))
              << hard;
          EXPECT_EQ(Counter("elements.inexact"), inexact);
        }
      });
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[3], "WARN"), ElementsAre(HasSubstr("elements.inexact")));
  EXPECT_THAT(LinesWith(logs[0], "WARN"), IsEmpty());
  EXPECT_EQ(Summary(logs[3]).at("elements").at("inexact"), kRoom + 1 + kRow);
  EXPECT_EQ(Summary(logs[0]).at("elements").at("inexact"), 0);
}

TEST(Compact, FailsAnOverflowUnderStrictAndLeavesNoInexactSum) {
  RunMembers(4, OnNodes("aaab", {kCompact, "1:TRUESUM_STRICT=1"}),
             [](const Process& process, Member& member) {
               ncclResult_t result = ncclSuccess;
               const Elements sums = Reduced(member, InputWith(kRoom + 1, member.rank),
                                             kReduceScatter, ncclSum, &result);
               if (member.rank == 3) {
                 EXPECT_EQ(result, ncclInvalidUsage);
                 EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("TRUESUM_STRICT"));
                 EXPECT_EQ(sums[0], kNanBits);
               }
               process.Barrier();
               member.Abort();
             });
}

TEST(Scale, EightNodesOfEightSendTheBytesOfTheModel) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  std::string nodes;
  for (char node = 'a'; node < 'i'; ++node) nodes.append(8, node);
  for (const char* mode : {"TRUESUM_MODE=exact", "TRUESUM_MODE=fp32", kCompact}) {
    RunMembers(64, OnNodes(nodes, {mode}), [&](const Process&, Member& member) {
      ExpectTheBytesOfTheModel(member, nodes, 1024);
      EXPECT_EQ(Counter("elements.inexact"), 0U);
      EXPECT_LE(Counter("bytes.scratch"), 64U << 20);
      // A rank has one message for each other node, in a greeting and in 5 or 6 transfers.
      EXPECT_LE(IF_PRESENT(FakeNcclCalls)("ncclSend"), 7U * 7);
    });
  }
}

}  // namespace
}  // namespace truesum::test
