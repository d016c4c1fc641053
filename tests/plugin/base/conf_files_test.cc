#include "plugin/base/conf_files.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace truesum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Reading {
  explicit Reading(const std::string& text, Variables environment = {})
      : variables(std::move(environment)) {
    const std::string path = testing::TempDir() + "nccl.conf." + std::to_string(getpid());
    std::ofstream(path) << text;
    warnings = AddConfFiles({"/no/such/file", path}, &variables);
    unlink(path.c_str());
  }

  Variables variables;
  std::vector<std::string> warnings;
};

TEST(ConfFiles, SetTruesumsVariablesHoweverTheyWereSaved) {
  for (const char* text :
       {"TRUESUM_MODE=audit", "\xEF\xBB\xBFTRUESUM_MODE=audit\n", "export TRUESUM_MODE=audit\n",
        "\xEF\xBB\xBF# TRUESUM_MODE=off\r\nTRUESUM_MODE=audit\r\n", "\t TRUESUM_MODE = audit \n",
        "TRUESUM_MODE=\"audit\"\n", "export\tTRUESUM_MODE='audit' # Why = not.\n",
        "  #TRUESUM_MODE=off\nTRUESUM_MODE=audit\t# TRUESUM_MODE=off\n", "truesum_mode=audit\n",
        "# A comment.\rTRUESUM_MODE=audit\r", "TRUESUM_MODE=audit\nTRUESUM_MODE=off\n",
        "NCCL_ALGO=Ring # Not TRUESUM_MODE.\nTRUESUM_MODE=audit\n"}) {
    Reading reading(text);
    EXPECT_EQ(reading.variables["TRUESUM_MODE"], "audit") << text;
    EXPECT_THAT(reading.warnings, IsEmpty()) << text;
    EXPECT_EQ(Reading(text, {{"TRUESUM_MODE", "off"}}).variables["TRUESUM_MODE"], "off") << text;
  }
  for (const char* text : {"TRUESUM_SUMMARY_FILE=a#1 b\n", "TRUESUM_SUMMARY_FILE='a#1 b'#c\n"})
    EXPECT_EQ(Reading(text).variables["TRUESUM_SUMMARY_FILE"], "a#1 b");
}

TEST(ConfFiles, GiveTheSameOnceNcclHasCopiedTheirLines) {
  const std::string value = "\"audit\" # For now.";
  for (const std::string& copy : {value, value + "\r"}) {
    Reading reading("TRUESUM_MODE=" + value + "\r\n", {{"TRUESUM_MODE", copy}});
    EXPECT_EQ(reading.variables["TRUESUM_MODE"], "audit");
  }
  for (const Variables& environment : {Variables{}, Variables{{"TRUESUM_MODE", "off"}}}) {
    Reading reading("export TRUESUM_MODE=audit\nTRUESUM_MODE=off\n", environment);
    EXPECT_EQ(reading.variables["TRUESUM_MODE"], "off");
    EXPECT_THAT(reading.warnings, ElementsAre(AllOf(HasSubstr("line 1"), HasSubstr("line 2"))));
  }
}

TEST(ConfFiles, SetNcclsVariablesOnlyAsNcclDoes) {
  for (const char* text : {"\xEF\xBB\xBFNCCL_P2P_DISABLE=1\n", "export NCCL_P2P_DISABLE=1\n",
                           " NCCL_P2P_DISABLE=1\n", "NCCL_P2P_DISABLE =1\n"}) {
    EXPECT_EQ(Reading(text).variables.count("NCCL_P2P_DISABLE"), 0U) << text;
  }
  EXPECT_EQ(Reading("NCCL_HOSTID=\"a\" # b\n").variables["NCCL_HOSTID"], "\"a\" # b");
}

TEST(ConfFiles, WarnOfALineThatTheyCannotApply) {
  for (const char* line : {"TRUESUM_MODE audit", "TRUESUM_MODE: audit", "set TRUESUM_MODE=audit"}) {
    EXPECT_THAT(Reading(std::string("\n") + line).warnings,
                ElementsAre(AllOf(HasSubstr("line 2"), HasSubstr("NAME=value"), HasSubstr(line))));
  }
  std::string wide = "\xFF\xFE";
  for (const char letter : std::string("TRUESUM_MODE=audit\r\n")) wide += {letter, '\0'};
  EXPECT_THAT(Reading(wide).warnings, ElementsAre(HasSubstr("UTF-16")));
}

}  // namespace
}  // namespace truesum::test
