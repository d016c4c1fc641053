#include "plugin/base/settings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "plugin/base/environment.h"
#include "tests/support/data.h"

namespace truesum::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Settings Accepted(const std::string& name, const std::string& value) {
  Settings settings = ParseAllSettings({{name, value}});
  EXPECT_TRUE(settings.error.ok()) << settings.error.message;
  EXPECT_THAT(settings.warnings, IsEmpty());
  return settings;
}

// Published names must keep working.
std::vector<std::string> DocumentedNames() {
  return {"TRUESUM_MODE",           "TRUESUM_STRICT",         "TRUESUM_TIMEOUT",
          "TRUESUM_WARN_AFTER",     "TRUESUM_SUMMARY",        "TRUESUM_SUMMARY_FILE",
          "TRUESUM_AUDIT_EVERY",    "TRUESUM_CHECK_CALLS",    "TRUESUM_ATOMICS",
          "TRUESUM_MAX_BLOCKS",     "TRUESUM_ONE_SHOT_BYTES", "TRUESUM_TWO_SHOT_BYTES",
          "TRUESUM_EXCHANGE_BYTES", "TRUESUM_CHUNK_BYTES",    "TRUESUM_TYPES",
          "TRUESUM_ROUTE",          "TRUESUM_EARLY_SET_UP",   "TRUESUM_INVARIANT"};
}

TEST(Settings, HaveTheDocumentedDefaults) {
  const Settings settings = Accepted("PATH", "/bin");
  EXPECT_EQ(settings.shared.mode, Mode::kExact);
  EXPECT_EQ(settings.shared.types, kAllTypes);
  EXPECT_EQ(settings.shared.audit_every, 16);
  EXPECT_EQ(settings.shared.chunk_bytes, 24 << 20);
  EXPECT_EQ(settings.timeout_seconds, 0);
  EXPECT_EQ(settings.warn_after_seconds, 60);
  EXPECT_EQ(settings.summary, SummaryFormat::kOff);
  EXPECT_FALSE(settings.strict || settings.force_cas);
  EXPECT_EQ(Accepted("TRUESUM_MODE", "audit").summary, SummaryFormat::kText);
}

TEST(Settings, EveryDocumentedOneIsKnownAndMayBeEmpty) {
  for (const std::string& name : DocumentedNames()) {
    EXPECT_TRUE(CompareSettings(0, Accepted(name, " ").shared, 1, {}).ok()) << name;
  }
}

TEST(Settings, TakeValuesAsPeopleTypeThem) {
  for (const auto& [text, bytes] : {std::pair("0", 0),
                                    {"4096", 4096},
                                    {"64K", 64 << 10},
                                    {" 64 kb\n", 64 << 10},
                                    {"1.5MiB", 3 << 19},
                                    {".5m", 1 << 19},
                                    {"1e6", 1000000},
                                    {"1G", 1 << 30}}) {
    EXPECT_EQ(Accepted("TRUESUM_ONE_SHOT_BYTES", text).shared.one_shot_bytes, bytes) << text;
  }
  for (const auto& [text, seconds] : {std::pair("30", 30.0),
                                      {"0.5", 0.5},
                                      {"500ms", 0.5},
                                      {"30 S", 30},
                                      {"5min", 300},
                                      {"1h", 3600}}) {
    EXPECT_DOUBLE_EQ(Accepted("TRUESUM_TIMEOUT", text).timeout_seconds, seconds) << text;
  }
  for (const char* on : {"1", "on", "True", " YES "}) {
    EXPECT_TRUE(Accepted("TRUESUM_STRICT", on).strict) << on;
  }
  for (const char* off : {"0", "OFF", "false", "no"}) {
    EXPECT_FALSE(Accepted("TRUESUM_STRICT", off).strict) << off;
  }
  for (const char* on : {"on", "1", "True", "yes", "text"}) {
    EXPECT_EQ(Accepted("TRUESUM_SUMMARY", on).summary, SummaryFormat::kText) << on;
  }
  EXPECT_EQ(Accepted("TRUESUM_SUMMARY_FILE", "out").summary, SummaryFormat::kText);
  EXPECT_EQ(ParseSettings({{"TRUESUM_SUMMARY_FILE", "out"}, {"TRUESUM_SUMMARY", "no"}}).summary,
            SummaryFormat::kOff);
  EXPECT_EQ(Accepted("TRUESUM_MODE", "FP32\r").shared.mode, Mode::kFp32);
  EXPECT_EQ(Accepted("TRUESUM_SUMMARY_FILE", "/tmp/A b%p").summary_file, "/tmp/A b%p");
}

TEST(Settings, InvariantIsASwitchOrANumberOfSegments) {
  for (const auto& [text, value] :
       {std::pair("", 0), {"0", 0}, {"No", 0}, {"1", 1}, {" ON ", 1}, {"3", 3}, {"4096", 4096}}) {
    EXPECT_EQ(Accepted("TRUESUM_INVARIANT", text).invariant, value) << text;
  }
}

TEST(Settings, ListTypesInAnyOrderAndSpelling) {
  for (const auto& [text, names] : {std::pair("", "bf16,fp16,fp32,fp8_e4m3,fp8_e5m2"),
                                    {"bfloat16,half,float", "bf16,fp16,fp32"},
                                    {"f8e4m3", "fp8_e4m3"},
                                    {"float8_e5m2", "fp8_e5m2"},
                                    {"FP32", "fp32"},
                                    {" float32, bf16 ,", "bf16,fp32"},
                                    {"fp8 float16 fp16", "fp16,fp8_e4m3,fp8_e5m2"},
                                    {"All", "bf16,fp16,fp32,fp8_e4m3,fp8_e5m2"}}) {
    const TypeSet types = Accepted("TRUESUM_TYPES", text).shared.types;
    EXPECT_EQ(Names(types), names);
    EXPECT_EQ(Accepted("TRUESUM_TYPES", names).shared.types, types);
  }
}

TEST(Settings, ABadValueIsShownWithTheGoodOnes) {
  struct Bad {
    const char* name;
    std::vector<const char*> values;
    const char* advice;
  };
  for (const Bad& bad : std::vector<Bad>{
           {"TRUESUM_MODE", {"exactly", "1", "%s%n"}, "exact, fp32, atomic, audit, off"},
           {"TRUESUM_TYPES", {"fp64", "bf16;fp16", ",", "fp32,none"}, "bf16, fp16, fp32, fp8_e4m3"},
           {"TRUESUM_STRICT", {"2", "maybe"}, "yes"},
           {"TRUESUM_ATOMICS", {"native"}, "auto, cas"},
           {"TRUESUM_SUMMARY", {"xml"}, "json"},
           {"TRUESUM_TIMEOUT", {"-1", "soon", "5 days", "nan", "inf", "1,5", "1e999"}, "500ms"},
           {"TRUESUM_TWO_SHOT_BYTES", {"-4K", "K", "1MM", "0x10", "1e30"}, "64K"},
           {"TRUESUM_CHUNK_BYTES", {"63K", "25M"}, "24M"},
           {"TRUESUM_MAX_BLOCKS", {"0", "2.5", "8K", "100000"}, "from 1"},
           {"TRUESUM_INVARIANT", {"-1", "2.5", "4097", "eight"}, "on, off, or a whole number"},
           {"TRUESUM_AUDIT_EVERY", {"0", "-1", "4294967296"}, "from 1"}}) {
    for (const char* value : bad.values) {
      const Status error = ParseSettings({{bad.name, value}}).error;
      EXPECT_EQ(error.code, TRUESUM_INVALID_SETTING) << bad.name << "=" << value;
      EXPECT_THAT(error.message,
                  AllOf(HasSubstr(bad.name), HasSubstr(value), HasSubstr(bad.advice)));
    }
  }
}

TEST(Settings, ATypoInANameGetsThatName) {
  for (const std::string& name : DocumentedNames()) {
    for (size_t i = sizeof("TRUESUM"); i < name.size(); ++i) {
      const std::string typo = std::string(name).erase(i, 1);
      const Settings settings = ParseSettings({{typo, "1"}});
      EXPECT_TRUE(settings.error.ok());
      EXPECT_THAT(settings.warnings, ElementsAre(AllOf(HasSubstr(typo), HasSubstr(name + "?"))));
    }
  }
}

TEST(Settings, InAListMustAllBeSettings) {
  const char* good[] = {"TRUESUM_ONE_SHOT_BYTES=0", "NCCL_SHM_DISABLE=1", nullptr};
  EXPECT_TRUE(SettingsWith(good).error.ok());
  for (const char* entry : {"ONE_SHOT_BYTES=0", "TRUESUM_ONESHOT_BYTES=0"}) {
    const char* bad[] = {entry, good[0], nullptr};
    EXPECT_THAT(SettingsWith(bad).error.message, HasSubstr("mean TRUESUM_ONE_SHOT_BYTES?"));
  }
}

TEST(Settings, LogSumsWheneverNcclLogsItsCollectives) {
  const auto logs_sums = [](const char* level, const char* systems) {
    return ParseAllSettings({{"NCCL_DEBUG", level}, {"NCCL_DEBUG_SUBSYS", systems}}).logs_sums;
  };
  for (const char* systems : {"COLL", "init,coll", "ALL", "^INIT,NET", "^"}) {
    EXPECT_TRUE(logs_sums("INFO", systems) && logs_sums("TRACE", systems)) << systems;
    EXPECT_FALSE(logs_sums("WARN", systems)) << systems;
  }
  for (const char* systems : {"", "INIT", "^INIT,COLL", "^ALL", "COLLNET"})
    EXPECT_FALSE(logs_sums("INFO", systems)) << systems;
  EXPECT_EQ(Accepted("NCCL_DEBUG_LEVELS", "warn,info").log_level, LogLevel::kInfo);
}

TEST(Settings, NameTheLogFileAsNcclDoes) {
  EXPECT_EQ(Accepted("NCCL_DEBUG_FILE", "/a/%h.%p.%%p.%x").log_file,
            "/a/" + HostNameInLog() + "." + std::to_string(getpid()) + ".%p.%x");
  EXPECT_EQ(Accepted("NCCL_DEBUG_FILE", "").log_file, "");
}

TEST(Settings, RandomTextIsAcceptedInRangeOrRefusedByName) {
  const std::string alphabet = "0123456789..-+eEkKMGiBsmh %\t\xff";
  for (uint64_t trial = 0; trial < 1000; ++trial) {
    std::string text;
    for (uint64_t i = 0; i <= trial % 5; ++i) text += alphabet[Hash(3, trial, i) % alphabet.size()];
    for (const char* name : {"TRUESUM_CHUNK_BYTES", "TRUESUM_TIMEOUT", "TRUESUM_AUDIT_EVERY"}) {
      const Settings settings = ParseSettings({{name, text}});
      ASSERT_TRUE(settings.error.ok() || settings.error.message.find(name) == 0) << text;
      ASSERT_GE(settings.shared.chunk_bytes, 64 << 10) << text;
      ASSERT_LE(settings.shared.chunk_bytes, 24 << 20) << text;
      ASSERT_GE(settings.timeout_seconds, 0) << text;
      ASSERT_GE(settings.shared.audit_every, 1) << text;
    }
  }
}

TEST(Settings, OfNcclAreHonouredAndNeverRefused) {
  EXPECT_EQ(Accepted("NCCL_MAX_CTAS", "16").max_blocks, 16);
  EXPECT_EQ(Accepted("NCCL_MAX_CTAS", "many").max_blocks, kUnset);
  EXPECT_EQ(Accepted("NCCL_MAX_NCHANNELS", "4").block_limit, 4);
  EXPECT_EQ(Accepted("NCCL_MAX_NRINGS", "5").block_limit, 5);
  EXPECT_EQ(Accepted("NCCL_P2P_DISABLE", "1").peer_memory_veto, "NCCL_P2P_DISABLE");
  EXPECT_EQ(Accepted("NCCL_P2P_DISABLE", "0").peer_memory_veto, "");
  EXPECT_EQ(Accepted("NCCL_P2P_LEVEL", "LOC").peer_memory_veto, "NCCL_P2P_LEVEL");
  EXPECT_EQ(Accepted("NCCL_P2P_LEVEL", "NVL").peer_memory_veto, "");
  EXPECT_FALSE(Accepted("NCCL_GRAPH_MIXING_SUPPORT", "0").graph_mixing);
  EXPECT_TRUE(Accepted("NCCL_LAUNCH_ORDER_IMPLICIT", "1").ordered_launches);
  EXPECT_EQ(Accepted("NCCL_MEM_SYNC_DOMAIN", "0").sync_domain, 0);
  EXPECT_EQ(Accepted("NCCL_MEM_SYNC_DOMAIN", "").sync_domain, 1);
  EXPECT_EQ(Accepted("NCCL_DEBUG", "INFO").log_level, LogLevel::kInfo);
  EXPECT_EQ(Accepted("NCCL_DEBUG", "VERSION").log_level, LogLevel::kWarn);
}

TEST(Settings, HaveEverySpellingOfNcclsPeerLevel) {
  const std::pair<std::vector<std::string>, const char*> spellings[] = {
      {{"LOC", "0"}, "LOC"},
      {{"NVL", "NVB", "C2C", " nvl "}, "NVL"},
      {{"PIX", "1"}, "PIX"},
      {{"PXB", "P2C", "PXN", "2", "0x2"}, "PXB"},
      {{"PHB", "3", "3rd"}, "PHB"},
      {{"SYS", "4", "5", "99", "99999999999999999999"}, "SYS"},
      {{"", "NET", "far", "-1"}, "unset"}};
  for (const auto& [texts, name] : spellings) {
    for (const std::string& text : texts) {
      const std::optional<LinkKind> level = Accepted("NCCL_P2P_LEVEL", text).peer_level;
      EXPECT_STREQ(level ? Name(*level) : "unset", name) << text;
    }
  }
  EXPECT_TRUE(Accepted("NCCL_SHM_DISABLE", "1").host_memory_veto);
  EXPECT_FALSE(Accepted("NCCL_SHM_DISABLE", "0").host_memory_veto);
}

TEST(Settings, EachSharedOneIsCompared) {
  for (const auto& [name, value] : {std::pair("TRUESUM_MODE", "fp32"),
                                    {"TRUESUM_ROUTE", "host"},
                                    {"TRUESUM_CHECK_CALLS", "1"},
                                    {"TRUESUM_EARLY_SET_UP", "1"},
                                    {"TRUESUM_AUDIT_EVERY", "5"},
                                    {"TRUESUM_ONE_SHOT_BYTES", "0"},
                                    {"TRUESUM_TWO_SHOT_BYTES", "77"},
                                    {"TRUESUM_EXCHANGE_BYTES", "78"},
                                    {"TRUESUM_CHUNK_BYTES", "70000"}}) {
    const Status status = CompareSettings(2, {}, 3, Accepted(name, value).shared);
    EXPECT_EQ(status.code, TRUESUM_MISMATCH) << name;
    EXPECT_THAT(status.message, AllOf(HasSubstr(std::string("rank 2 has ") + name),
                                      HasSubstr(std::string("rank 3 has ") + name + "=" + value)));
  }
}

}  // namespace
}  // namespace truesum::test
