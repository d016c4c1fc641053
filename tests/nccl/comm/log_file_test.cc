// truesum's lines in NCCL's log: NCCL_DEBUG_FILE, and NCCL_DEBUG_SUBSYS=COLL.

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "tests/nccl/scenario.h"

namespace truesum::test {
namespace {

using testing::ElementsAreArray;
using testing::IsEmpty;
using testing::MatchesRegex;
using testing::SizeIs;

class NcclsLog : public testing::Test {
 protected:
  ~NcclsLog() override { std::filesystem::remove(path_); }

  std::string Text() const {
    std::ostringstream text;
    text << std::ifstream(path_).rdbuf();
    return text.str();
  }

  // Rank 1 makes an all-reduce and a reduce-scatter. The double keeps no log, so there the rank
  // writes one as NCCL does. Returns that rank's standard error.
  std::string Run(std::vector<std::string> settings) const {
    settings.push_back("1:NCCL_DEBUG_FILE=" + path_);
    return RunRanks(2, settings, [&](const Process& process) {
      const bool stands_in = OnDouble() && process.rank == 1;
      const Member member(NewId(process), process.rank, process.size);
      std::FILE* log = stands_in ? std::fopen(path_.c_str(), "w") : nullptr;
      for (const Spec& spec : {Spec{kAllReduce, 100}, Spec{kReduceScatter, 30, ncclAvg}}) {
        CHECK_NCCL(Call(member, spec).Run());
        if (log == nullptr) continue;
        std::fputs("a line of NCCL's own\n", log);
        std::fflush(log);
      }
    })[1];
  }

  const std::string path_ = testing::TempDir() + "nccl log " + std::to_string(getpid());
};

std::string SumLine(const std::string& call, const std::string& sizes) {
  const std::string pointer = "(0x[0-9a-f]+|\\(nil\\))";
  return "[^ :]+:[0-9]+:[0-9]+ \\[-?[0-9]+\\] NCCL INFO " + call + " sendbuff " + pointer +
         " recvbuff " + pointer + " " + sizes + " root 0 comm " + pointer +
         " \\[nranks=2\\] stream " + pointer;
}

TEST_F(NcclsLog, HasEachSumInNcclsOwnShape) {
  Run({"NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,COLL"});
  if (IsSkipped()) return;
  // A real NCCL writes a line of its own for the warm-up, which has the first sum's shape.
  std::vector<testing::Matcher<std::string>> lines(
      OnDouble() ? 1 : 2,
      MatchesRegex(SumLine("AllReduce: opCount 0", "count 100 datatype 9 op 0")));
  lines.push_back(MatchesRegex(SumLine("ReduceScatter: opCount 1", "count 30 datatype 9 op 4")));
  EXPECT_THAT(LinesWith(Text(), "Reduce", "sendbuff"), ElementsAreArray(lines));
  EXPECT_THAT(LinesWith(Text(), "take the route"), SizeIs(1));
  EXPECT_THAT(LinesWith(Text(), "a line of NCCL's own", ""), SizeIs(OnDouble() ? 2 : 0));
}

TEST_F(NcclsLog, TakesTheLinesThatWouldGoToStandardError) {
  const std::string errors = Run({"NCCL_DEBUG=TRACE", "NCCL_DEBUG_SUBSYS=^COLL"});
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(Text(), "TRACE"), SizeIs(2));
  EXPECT_THAT(LinesWith(errors, "TRACE"), IsEmpty());
  EXPECT_THAT(LinesWith(Text(), "Reduce", "sendbuff"), IsEmpty());
}

TEST_F(NcclsLog, AndStandardErrorBothHaveAWarningFromBeforeItWasOpen) {
  const std::string errors = Run({"NCCL_DEBUG=WARN", "TRUESUM_MOED=off"});
  if (IsSkipped()) return;
  EXPECT_THAT(LinesWith(Text(), "TRUESUM_MOED"), SizeIs(1));
  EXPECT_THAT(LinesWith(errors, "TRUESUM_MOED"), SizeIs(1));
}

}  // namespace
}  // namespace truesum::test
