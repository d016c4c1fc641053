// Modes, and what truesum tells the user: logs, the summary and the audit.

#include <sys/stat.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/nccl/summaries.h"

namespace truesum::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

ncclResult_t Product(const Member& member) {
  return Call(member, {kAllReduce, 10, ncclProd}).Run();
}

// Gives the result of `spec`, having checked that it is bit for bit that of NCCL itself.
Elements NcclsOwnResult(const Member& member, const Spec& spec) {
  const Call wrapped(member, spec);
  const Call plain(member, spec);
  CHECK_NCCL(wrapped.Run());
  CHECK_NCCL((spec.collective == kAllReduce ? pncclAllReduce : pncclReduceScatter)(
      plain.send(), plain.recv(), spec.count, ncclBfloat16, spec.op, member.comm,
      member.stream.get()));
  EXPECT_TRUE(SameBits(wrapped.Result(), plain.Result()));
  return wrapped.Result();
}

ncclUniqueId NewIdAlone() {
  ncclUniqueId id{};
  CHECK_NCCL(ncclGetUniqueId(&id));
  return id;
}

void TakeSome(const Process& /*process*/, Member& member) { ExpectTakenAndRight(member); }

TEST(Logs, AreSilentByDefault) {
  for (const std::string& log : RunMembers(2, {"NCCL_DEBUG="}, TakeSome)) {
    EXPECT_THAT(log, Not(HasSubstr("truesum")));
  }
}

TEST(Logs, FollowNcclDebugAndNameTheRank) {
  const auto info = RunMembers(2, {"NCCL_DEBUG=INFO"}, TakeSome);
  const auto trace = RunMembers(2, {"NCCL_DEBUG=TRACE"}, TakeSome);
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(info[1], "INFO"), testing::Contains(HasSubstr("rank 1")));
  EXPECT_GE(LinesWith(trace[1], "rank 1").size(),
            LinesWith(info[1], "rank 1").size() + MixedSpecs().size());
}

TEST(Logs, SuggestTheNearestSettingUnlessSilenced) {
  const auto logs = RunMembers(2, {"TRUESUM_MOED=off", "1:NCCL_DEBUG=NONE"}, TakeSome);
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "WARN"),
              ElementsAre(AllOf(HasSubstr("TRUESUM_MOED"), HasSubstr("TRUESUM_MODE"))));
  EXPECT_THAT(LinesWith(logs[1], "WARN"), IsEmpty());
}

TEST(Logs, GiveEachReasonToForwardOnce) {
  const auto logs = RunMembers(2, {}, [](const Process&, Member& member) {
    for (int i = 0; i < 3; ++i) CHECK_NCCL(Product(member));
    EXPECT_EQ(Counter("calls.forwarded"), 3U);
  });
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "products"), SizeIs(1));
}

TEST(Logs, HaveNoWarningAboutOrdinarySumsBetweenNodes) {
  for (const std::string& log : RunMembers(4, OnNodes("aabb"), TakeSome))
    EXPECT_THAT(LinesWith(log, "WARN"), SizeIs(0));
}

TEST(Modes, StrictRefusesSumsThatWouldGoToNccl) {
  RunMembers(2, {"TRUESUM_STRICT=1"}, [](const Process&, Member& member) {
    EXPECT_EQ(Product(member), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(member.comm),
                AllOf(HasSubstr("products"), HasSubstr("TRUESUM_STRICT")));
    EXPECT_EQ(Call(member, {kAllReduce, 10, ncclMax}).Run(), ncclSuccess);
    ExpectTakenAndRight(member);
  });
}

TEST(Modes, OffLeavesEverythingToNccl) {
  RunMembers(3, {"TRUESUM_MODE=off"}, [](const Process&, Member& member) {
    for (const Spec& spec : MixedSpecs()) NcclsOwnResult(member, spec);
    EXPECT_EQ(Counter("calls.taken"), 0U);
    EXPECT_EQ(Counter("calls.forwarded"), MixedSpecs().size());
    EXPECT_EQ(Counter("bytes.scratch"), 0U);
  });
}

// Each rank reports the algorithm that it has taken, on its standard error.
std::vector<std::string> AtomicAlgorithms(const char* setting) {
  return RunMembers(
      4, {"TRUESUM_MODE=atomic", "NCCL_DEBUG=", setting}, [&](const Process&, Member& member) {
        for (Spec spec : MixedSpecs()) {
          spec.pattern = Pattern::kSmallIntegers;
          const Call call(member, spec);
          CHECK_NCCL(call.Run());
          EXPECT_TRUE(call.Right());
        }
        int major = 0;
        CHECK_CUDA(
            cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, member.device));
        if (major < 9) Process::Skip("needs compute capability 9.0");
        std::cerr << Counter("calls.atomic_native") << " native, " << Counter("calls.atomic_cas")
                  << " cas";
      });
}

// Only a GPU from sm_90 on has two ways to add, so nothing else can show the choice between them.
TEST(Modes, AtomicUsesTheInstructionUnlessOneRankAsksForTheFallback) {
  if (OnDouble()) GTEST_SKIP() << kNoGpu;
  const auto usual = AtomicAlgorithms("TRUESUM_ATOMICS=auto");
  if (IsSkipped()) return;
  EXPECT_THAT(usual, testing::Each(HasSubstr("4 native, 0 cas")));
  EXPECT_THAT(AtomicAlgorithms("2:TRUESUM_ATOMICS=cas"),
              testing::Each(HasSubstr("0 native, 4 cas")));
}

TEST(Modes, MayBeSetAfterAnIdIsMadeAndTheSettingsAreChecked) {
  RunRanks(2, {}, [](const Process& process) {
    const ncclUniqueId id = NewId(process);
    using Check = int (*)(const char* const*, const char**);
    const auto check = reinterpret_cast<Check>(dlsym(RTLD_DEFAULT, "truesum_check_settings"));
    EXPECT_EQ(check(nullptr, nullptr), 0);
    setenv("TRUESUM_MODE", "off", 1);
    const Member member(id, process.rank, process.size);
    CHECK_NCCL(Call(member).Run());
    EXPECT_EQ(Counter("calls.forwarded"), 1U);
  });
}

TEST(Modes, MayBeSetInNcclsFileForAllRanksAlike) {
  const std::string path = testing::TempDir() + "nccl conf " + std::to_string(getpid());
  std::ofstream(path) << "# A comment.\r\nTRUESUM_MODE=\"off\" # For now.\r\n";
  RunMembers(2, {"NCCL_CONF_FILE=" + path}, [](const Process&, Member& member) {
    CHECK_NCCL(Call(member).Run());
    EXPECT_EQ(Counter("calls.forwarded"), 1U);
  });
  std::filesystem::remove(path);
}

TEST(Summary, CountsCallsAndBytesByCollectiveAlgorithmAndReason) {
  const auto logs = RunMembers(2, {kJson}, [](const Process&, Member& member) {
    CHECK_NCCL(Call(member, {kAllReduce, 100}).Run());
    CHECK_NCCL(Call(member, {kAllReduce, 50}).Run());
    CHECK_NCCL(Call(member, {kReduceScatter, 30}).Run());
    CHECK_NCCL(Product(member));
  });
  if (IsSkipped()) return;
  const json summary = Summary(logs[1]);
  EXPECT_EQ(summary.at("rank"), 1);
  EXPECT_EQ(summary.at("mode"), "exact");
  EXPECT_EQ(summary.at("collectives").at("all_reduce"), json({{"calls", 2}, {"bytes", 300}}));
  EXPECT_EQ(summary.at("collectives").at("reduce_scatter"), json({{"calls", 1}, {"bytes", 120}}));
  EXPECT_EQ(summary.at("algorithms").at("one_shot"), json({{"calls", 3}, {"bytes", 420}}));
  ASSERT_EQ(summary.at("forwarded").size(), 1U);
  EXPECT_EQ(summary.at("forwarded").front(), json({{"calls", 1}, {"bytes", 20}}));
  EXPECT_FALSE(summary.contains("audit"));
}

TEST(Summary, GoesToAFileForEachProcess) {
  const std::filesystem::path folder = testing::TempDir() + "summaries " + std::to_string(getpid());
  std::filesystem::create_directories(folder);
  const auto logs =
      RunMembers(2, {"TRUESUM_SUMMARY_FILE=" + (folder / "Run-%p").string()}, TakeSome);
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::stringstream text;
    text << std::ifstream(entry.path()).rdbuf();
    EXPECT_THAT(text.str(), HasSubstr("one_shot"));
    ++files;
  }
  std::filesystem::remove_all(folder);
  if (IsSkipped()) return;
  EXPECT_EQ(files, 2);
  EXPECT_THAT(logs[0], Not(HasSubstr("one_shot")));
}

// Rank 0 leaves at once after a few calls, and rank 1 is terminated a moment after many.
TEST(Summary, InAFileSurvivesWorkersThatNeverExit) {
  const std::string path = testing::TempDir() + "summary " + std::to_string(getpid());
  RunRanks(2, {kJson, "TRUESUM_SUMMARY_FILE=" + path}, [](const Process& process) {
    const Member alone(NewIdAlone(), 0, 1);
    for (int i = 0; i < (process.rank == 0 ? 3 : 500); ++i)
      CHECK_NCCL(Call(alone, {kAllReduce, 8}).Run());
    if (process.rank == 0) Process::Vanish();
    struct sigaction action = {};
    sigaction(SIGTERM, nullptr, &action);
    EXPECT_EQ(action.sa_handler, SIG_DFL);
    SleepMilliseconds(1000);
    signal(SIGTERM, [](int) { Process::Vanish(); });
    raise(SIGTERM);
  });
  if (IsSkipped()) return;
  std::vector<int> calls;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    calls.push_back(json::parse(line).at("algorithms").at("copy").at("calls"));
  EXPECT_THAT(calls, testing::UnorderedElementsAre(3, 500));
  std::filesystem::remove(path);
}

TEST(Summary, GivesLikelyCausesWhenItSawNoReduction) {
  const auto logs = RunMembers(2, {"TRUESUM_SUMMARY=on"}, [](const Process&, Member&) {});
  if (IsSkipped()) return;
  EXPECT_THAT(logs[0], AllOf(HasSubstr("no floating-point"), HasSubstr("static")));
}

TEST(Summary, IsNotWrittenByAProcessThatIsNoRank) {
  const std::string path = testing::TempDir() + "no summary " + std::to_string(getpid());
  for (const std::string& setting : {std::string(kJson), "TRUESUM_SUMMARY_FILE=" + path}) {
    const auto logs = RunRanks(1, {setting}, [](const Process&) { NewIdAlone(); });
    EXPECT_THAT(logs[0], Not(HasSubstr("truesum")));
  }
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(Summary, ForAPipeWithoutAReaderGoesToStandardErrorWithTheCause) {
  const std::string path = testing::TempDir() + "pipe " + std::to_string(getpid());
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const auto logs = RunMembers(2, {"TRUESUM_SUMMARY_FILE=" + path}, TakeSome);
  std::filesystem::remove(path);
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(logs[0], "WARN"), ElementsAre(HasSubstr("without a reader")));
  EXPECT_THAT(logs[0], HasSubstr("one_shot"));
}

TEST(Audit, GivesNcclsOwnBitsAndSamplesOneCallInSoMany) {
  const auto logs = RunMembers(3, {"TRUESUM_MODE=audit", "TRUESUM_AUDIT_EVERY=3"},
                               [](const Process&, Member& member) {
                                 for (int round = 0; round < 3; ++round) {
                                   for (const Spec& spec : MixedSpecs())
                                     NcclsOwnResult(member, spec);
                                 }
                                 EXPECT_EQ(Counter("calls.taken"), 0U);
                                 EXPECT_EQ(Counter("calls.forwarded"), 12U);
                                 EXPECT_EQ(Counter("calls.audited"), 4U);
                               });
  if (IsSkipped()) return;
  EXPECT_THAT(logs[0], HasSubstr("misrounded"));
}

// Rank 0 works the statistics out by itself, and writes them to its log for the comparison.
void ExpectAuditOf(const Spec& spec, const char* route) {
  const auto logs = RunMembers(
      3, {"TRUESUM_MODE=audit", kJson, route}, [&](const Process& process, Member& member) {
        const Elements results = NcclsOwnResult(member, spec);
        if (process.rank != 0) return;
        const Elements exact = Data{spec.pattern, member.size, 1}.Expected(
            spec.op == ncclAvg ? Reduction::kAvg : Reduction::kSum, spec.count);
        int misrounded = 0;
        double squared_errors = 0;
        double squares = 0;
        double products = 0;
        for (size_t i = 0; i < exact.size(); ++i) {
          const double right = FromBf16(exact[i]);
          const double error = FromBf16(results[i]) - right;
          misrounded += error != 0 ? 1 : 0;
          squared_errors += error * error;
          squares += right * right;
          products += error * right;
        }
        std::cerr << json({"expected", misrounded, std::sqrt(squared_errors / squares),
                           products / squares})
                  << "\n";
      });
  if (testing::Test::IsSkipped()) return;
  const json expected = json::parse(LinesWith(logs[0], "[", "expected").at(0));
  const json audit = Summary(logs[0]).at("audit");
  EXPECT_GT(expected[1], 0);
  EXPECT_EQ(audit.at("calls"), 1);
  EXPECT_EQ(audit.at("elements"), spec.count);
  EXPECT_EQ(audit.at("misrounded"), expected[1]);
  EXPECT_NEAR(audit.at("misrounded_share"),
              expected[1].get<double>() / static_cast<double>(spec.count), 1e-4);
  EXPECT_GE(audit.at("max_error_ulps"), 1);
  EXPECT_NEAR(audit.at("rms_relative_error"), expected[2], 1e-5);
  EXPECT_NEAR(audit.at("bias"), expected[3], 1e-5);
}

TEST(Audit, MeasuresAnAllReduceInPlace) {
  ExpectAuditOf({kAllReduce, 3000, ncclAvg, Pattern::kNormal, true}, "NCCL_P2P_DISABLE=0");
}

TEST(Audit, MeasuresAReduceScatterWithoutPeerMemory) {
  ExpectAuditOf({kReduceScatter, 1000}, "TRUESUM_ROUTE=network");
}

}  // namespace
}  // namespace truesum::test
