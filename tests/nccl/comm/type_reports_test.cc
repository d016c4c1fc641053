// TRUESUM_TYPES, and what truesum tells the user about each type.

#include "tests/nccl/faults.h"
#include "tests/nccl/summaries.h"
#include "tests/nccl/typed.h"

namespace truesum::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

json Traffic(int calls, int bytes) { return {{"calls", calls}, {"bytes", bytes}}; }

TEST(TypeReports, CountEveryFloatingReductionByTypeAndFate) {
  const auto logs =
      RunMembers(2, {kJson, "TRUESUM_TYPES=bf16"}, [](const Process&, Member& member) {
        Completed(member, {kBf16});
        Completed(member, {kFp32, kScattered});
        Completed(member, {kFp32, kToRoot});
        const TypedCall call = Prepare(member, {kFp32});
        CHECK_NCCL(IssueWith(member, call, ncclMax));
        for (const ncclDataType_t type : {ncclFloat64, ncclInt32})
          CHECK_NCCL(ncclAllReduce(call.send(), call.recv(), 3, type, ncclSum, member.comm,
                                   member.stream.get()));
        member.stream.Synchronize();
        EXPECT_EQ(Counter("calls.forwarded"), 0U);
        EXPECT_EQ(Counter("bytes.not_chosen"), 1200U);
      });
  if (IsSkipped()) return;
  EXPECT_EQ(Summary(logs[0]).at("types"),
            json({{"bf16", {{"taken", Traffic(1, 200)}}},
                  {"fp32", {{"not_chosen", Traffic(2, 1200)}, {"max_or_min", Traffic(1, 400)}}},
                  {"fp64", {{"other_type", Traffic(1, 24)}}}}));
  EXPECT_TRUE(Summary(logs[0]).at("forwarded").empty());
  EXPECT_THAT(LinesWith(logs[0], "WARN"), IsEmpty());
  EXPECT_THAT(LinesWith(logs[0], "NOTE"),
              ElementsAre(AllOf(HasSubstr("3 of 4"), HasSubstr("75.0% of the calls"),
                                HasSubstr("85.9% of the bytes"), HasSubstr("fp32 (TRUESUM_TYPES"),
                                HasSubstr("fp64 ("))));
}

void ReduceADouble(const Member& member, ncclRedOp_t op) {
  const TypedCall call = Prepare(member, {kFp32});
  CHECK_NCCL(ncclAllReduce(call.send(), call.recv(), 1, ncclFloat64, op, member.comm,
                           member.stream.get()));
  member.stream.Synchronize();
}

TEST(ForwardedShare, IsNotToldIfEverySumWasTaken) {
  const auto logs = RunMembers(2, {}, [](const Process&, Member& member) {
    for (int type = 0; type < kFloatTypeCount; ++type)
      EXPECT_TRUE(Completed(member, {type}).Right());
    EXPECT_EQ(Counter("calls.taken"), 5U);
    EXPECT_EQ(Counter("calls.half"), 1U);
    for (const ncclRedOp_t op : {ncclMax, ncclMin, ncclProd}) {
      const TypedCall call = Prepare(member, {kFp32});
      CHECK_NCCL(IssueWith(member, call, op));
      ReduceADouble(member, op);
    }
  });
  for (const std::string& log : logs) EXPECT_THAT(LinesWith(log, "NCCL computed"), IsEmpty());
}

TEST(ForwardedShare, IsOneCalmLineForAFewDoubles) {
  const auto job = [](const Process&, Member& member) {
    for (int i = 0; i < 3; ++i) Completed(member, {kFp32, kToAll, kPlainSum, 1000});
    ReduceADouble(member, ncclAvg);
  };
  const auto logs = RunMembers(2, {"TRUESUM_STRICT=1"}, job);
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "truesum"),
              ElementsAre(HasSubstr("NOTE rank 0: NCCL computed 1 of 4 floating-point sums, 25.0% "
                                    "of the calls and under 0.1% of the bytes: fp64 (")));
  EXPECT_THAT(LinesWith(logs[1], "truesum"), IsEmpty());
  for (const char* mode : {"TRUESUM_MODE=off", "TRUESUM_MODE=audit"})
    EXPECT_THAT(LinesWith(RunMembers(2, {mode}, job)[0], "NCCL computed"), IsEmpty());
}

TEST(ForwardedShare, ComesOnceHoweverTheRankEnds) {
  enum Ending { kExitWithCommunicator, kVanishAfterIt, kStartAnother };
  for (const Ending ending : {kExitWithCommunicator, kVanishAfterIt, kStartAnother}) {
    const auto logs = RunRanks(2, {}, [&](const Process& process) {
      for (int round = 0; round < 2; ++round) {
        {
          Member member(NewId(process), process.rank, process.size);
          ReduceADouble(member, ncclSum);
          process.Barrier();
          if (ending == kExitWithCommunicator) member.comm = nullptr;
        }
        if (ending == kVanishAfterIt) Process::Vanish();
      }
    });
    if (IsSkipped()) return;
    EXPECT_THAT(LinesWith(logs[0] + logs[1], "NCCL computed"), ElementsAre(HasSubstr("100%")))
        << "ending " << ending;
  }
}

// Each pair has a rank 0 of its own, as the tensor-parallel groups of a job do.
TEST(ForwardedShare, AndTheSummaryGoByTheRankInTheJob) {
  const std::vector<std::string> launched = {kJson,      "WORLD_SIZE=4", "0:RANK=0",
                                             "1:RANK=1", "2:RANK=2",     "3:RANK=3"};
  const std::vector<std::string> spawned = {kJson, "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"};
  for (const bool has_launcher : {true, false}) {
    const auto logs = RunRanks(4, has_launcher ? launched : spawned, [&](const Process& process) {
      const ncclUniqueId ids[] = {NewId(process), NewId(process)};
      const Member pair(ids[process.rank / 2], process.rank % 2, 2);
      ReduceADouble(pair, ncclSum);
      if (!has_launcher) const Member world(NewId(process), process.rank, process.size);
    });
    if (IsSkipped()) return;
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_EQ(Summary(logs[rank]).at("rank"), rank);
      EXPECT_EQ(LinesWith(logs[rank], "NCCL computed").size(), rank == 0 ? 1U : 0U);
    }
  }
}

TEST(TypeReports, BlamePyTorchOnceForAScalarOfZero) {
  const auto logs = RunMembers(2, {}, [](const Process& process, Member& member) {
    for (int i = 0; i < 2; ++i) {
      float as_pytorch_passes_it = process.rank == 0 ? 1 : 0.1F;
      ncclRedOp_t op = ncclSum;
      CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, &as_pytorch_passes_it, ncclBfloat16,
                                          ncclScalarHostImmediate, member.comm));
      CHECK_NCCL(ncclRedOpDestroy(op, member.comm));
    }
  });
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "WARN"),
              ElementsAre(AllOf(HasSubstr("is 0"), HasSubstr("PyTorch"))));
  EXPECT_THAT(LinesWith(logs[1], "WARN"), IsEmpty());
}

TEST(TypeSetting, ThatIsMisspeltFailsSumsOfAnyType) {
  RunMembers(2, {"TRUESUM_TYPES=fp33"}, [](const Process&, Member& member) {
    EXPECT_EQ(IssueWith(member, Prepare(member, {kFp32}), ncclSum), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(member.comm), AllOf(HasSubstr("fp33"), HasSubstr("fp32")));
  });
}

TEST(TypeSetting, ThatDiffersLeavesTheTypesThatAllChose) {
  RunMembers(2, {"0:TRUESUM_TYPES=bf16,fp16", "1:TRUESUM_TYPES=fp16,fp32"},
             [](const Process&, Member& member) {
               Completed(member, {kBf16});
               Completed(member, {kFp32});
               EXPECT_TRUE(Completed(member, {kFp16}).Right());
               EXPECT_EQ(Counter("calls.taken"), 1U);
               EXPECT_EQ(Counter("calls.not_chosen"), 2U);
             });
}

// A rank that left one of these to NCCL would wait there for the other.
TEST(TypeSetting, BesideAMistakeFailsTheSameCallsOnAllRanks) {
  const std::vector<std::string> cases[] = {
      {"0:TRUESUM_TYPES=bf16", "1:TRUESUM_MODE=atomic"},
      {"0:TRUESUM_TYPES=bf16", "TRUESUM_MODE=audit", "1:TRUESUM_AUDIT_EVERY=3"},
      {"1:TRUESUM_TYPES=fp33", "0:TRUESUM_TYPES=bf16", "0:TRUESUM_MODE=audit"},
      {"1:TRUESUM_MODE=exakt", "FAKE_NCCL_DEVICE=4096"}};
  for (const std::vector<std::string>& settings : cases) {
    SCOPED_TRACE(testing::PrintToString(settings));
    RunMembers(2, settings, [](const Process&, Member& member) {
      const TypedCall call = Prepare(member, {kFp32});
      for (const ncclRedOp_t op : {ncclProd, ncclSum, ncclProd}) {
        EXPECT_EQ(IssueWith(member, call, op), ncclInvalidUsage);
        EXPECT_THAT(ncclGetLastError(member.comm), HasSubstr("TRUESUM_"));
      }
      CHECK_NCCL(IssueWith(member, call, ncclMax));
      member.stream.Synchronize();
    });
  }
}

TEST(TypeSetting, MayLeaveOutBf16) {
  RunMembers(2, {"TRUESUM_TYPES= FP32"}, [](const Process&, Member& member) {
    Completed(member, {kBf16});
    EXPECT_TRUE(Completed(member, {kFp32}).Right());
    EXPECT_EQ(Counter("calls.taken"), 1U);
    EXPECT_EQ(Counter("calls.not_chosen"), 1U);
  });
}

// Across nodes, set-up comes at the end of the group, when the program has destroyed its ops.
TEST(TypesThatSetUpDeclines, ReachNcclWithTheirScalarsAndRoots) {
  if (!OnDouble()) GTEST_SKIP() << kOnlyOnDouble;
  RunRanks(2, {"NCCL_HOSTID=a", "1:NCCL_HOSTID=b"}, [](const Process& process) {
    const Member member(NewId(process), process.rank, process.size);
    TypedCall calls[] = {
        Prepare(member, {kFp32, kToRoot, kScaledSum, 100, 1, false, 0, 1, true}),
        Prepare(member, {kFp16, kScattered, kScaledSum, 100, 0, false, 0, 2, true})};
    if (process.rank == 1) Inject(Fault::kNoScratch);
    CHECK_NCCL(ncclGroupStart());
    for (TypedCall& call : calls) CHECK_NCCL(Issue(member, call));
    CHECK_NCCL(ncclGroupEnd());
    member.stream.Synchronize();
    for (const TypedCall& call : calls) EXPECT_TRUE(call.Right());
    EXPECT_EQ(Counter("calls.forwarded"), 2U);
  });
}

// Rank 1 comes only once rank 0 has destroyed its op, while that rank's set-up is in progress.
TEST(ScaledOps, AreDestroyedWithoutWaitingForAPeer) {
  RunRanks(2, {"NCCL_HOSTID=a", "1:NCCL_HOSTID=b"}, [](const Process& process) {
    ncclConfig_t config = NonBlocking();
    const Member member(NewId(process), process.rank, process.size, &config);
    uint16_t scalar = ToBf16(1);
    ncclRedOp_t op = ncclSum;
    CHECK_NCCL(
        ncclRedOpCreatePreMulSum(&op, &scalar, ncclBfloat16, ncclScalarHostImmediate, member.comm));
    const Call call(member);
    if (process.rank == 1) process.Barrier();
    const ncclResult_t issued = call.Issue();
    SleepMilliseconds(20);
    CHECK_NCCL(ncclRedOpDestroy(op, member.comm));
    if (process.rank == 0) process.Barrier();
    CHECK_NCCL(Settle(member.comm, issued));
    EXPECT_TRUE(call.Right());
  });
}

TEST(TypeAudit, ShowsInTextOnlyTheTypesThatItHasSampled) {
  const auto logs = RunMembers(2, {"TRUESUM_MODE=audit"},
                               [](const Process&, Member& member) { Completed(member, {kFp32}); });
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "audit of", ""), ElementsAre(HasSubstr("fp32")));
}

TEST(TypeAudit, MeasuresEachTypeApartWithScalarsAndRoots) {
  const auto logs = RunMembers(
      3, {"TRUESUM_MODE=audit", "TRUESUM_TYPES=fp32,fp16", "TRUESUM_AUDIT_EVERY=2", kJson},
      [](const Process&, Member& member) {
        for (int round = 0; round < 2; ++round) {
          Completed(member, {kFp16, kToRoot, kScaledSum, 500, 1, false, 0, 0, true});
          Completed(member, {kFp32, kToAll, kMean, 700, 0, true, 0, 0, true});
        }
      });
  if (IsSkipped()) return;
  const json root = Summary(logs[1]);
  EXPECT_EQ(root.at("audit_fp16").at("elements"), 500);
  EXPECT_EQ(root.at("audit_fp16").at("misrounded"), 0);
  EXPECT_EQ(Summary(logs[0]).at("audit_fp16").at("elements"), 0);
  // NCCL multiplies by a rounded third.
  EXPECT_EQ(root.at("audit_fp32").at("elements"), 700);
  EXPECT_GT(root.at("audit_fp32").at("misrounded"), 0);
  EXPECT_LT(root.at("audit_fp32").at("rms_relative_error"), 1e-6);
  EXPECT_FALSE(root.contains("audit"));
}

}  // namespace
}  // namespace truesum::test
