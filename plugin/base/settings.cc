#include "plugin/base/settings.h"

#include <algorithm>

#include "kernels/protocol/scratch.h"

namespace truesum {
namespace {

void ReadSummarySettings(VariableReader& read, Settings* settings) {
  settings->summary_file = read.Text("TRUESUM_SUMMARY_FILE");
  settings->witness = read.Text("TRUESUM_RUN_SOCKET");
  const bool implied = settings->shared.mode == Mode::kAudit || !settings->summary_file.empty();
  if (implied) settings->summary = SummaryFormat::kText;
  std::vector<std::pair<std::string, SummaryFormat>> formats = {{"json", SummaryFormat::kJson}};
  for (const char* on : {"text", "1", "on", "true", "yes"}) {
    formats.emplace_back(on, SummaryFormat::kText);
  }
  for (const char* off : {"0", "off", "false", "no"})
    formats.emplace_back(off, SummaryFormat::kOff);
  read.Choice("TRUESUM_SUMMARY", formats, &settings->summary);
}

Settings ReadSettings(VariableReader& read) {
  constexpr int64_t kAnySize = int64_t{1} << 40;
  constexpr int64_t kMostSegments = 4096;  // Each is an addend of one sum.
  Settings settings;
  SharedSettings& shared = settings.shared;

  std::vector<std::pair<std::string, Mode>> modes;
  for (const char* name : kModeNames) modes.emplace_back(name, static_cast<Mode>(modes.size()));
  read.Choice("TRUESUM_MODE", modes, &shared.mode);
  std::vector<std::pair<std::string, RouteWish>> routes;
  for (const char* name : kRouteWishNames)
    routes.emplace_back(name, static_cast<RouteWish>(routes.size()));
  read.Choice("TRUESUM_ROUTE", routes, &shared.route);
  read.Types("TRUESUM_TYPES", &shared.types);
  read.Switch("TRUESUM_CHECK_CALLS", &shared.check_calls);
  read.Switch("TRUESUM_EARLY_SET_UP", &shared.early_set_up);
  read.Integer("TRUESUM_AUDIT_EVERY", 1, INT32_MAX, &shared.audit_every);
  read.Bytes("TRUESUM_ONE_SHOT_BYTES", 0, kAnySize, &shared.one_shot_bytes);
  read.Bytes("TRUESUM_TWO_SHOT_BYTES", 0, kAnySize, &shared.two_shot_bytes);
  read.Bytes("TRUESUM_EXCHANGE_BYTES", 0, kAnySize, &shared.exchange_bytes);
  read.Bytes("TRUESUM_CHUNK_BYTES", 64 << 10, kMaxChunkBytes, &shared.chunk_bytes);

  read.Switch("TRUESUM_STRICT", &settings.strict);
  read.Choice<bool>("TRUESUM_ATOMICS", {{"auto", false}, {"cas", true}}, &settings.force_cas);
  read.Seconds("TRUESUM_TIMEOUT", &settings.timeout_seconds);
  read.Seconds("TRUESUM_WARN_AFTER", &settings.warn_after_seconds);
  read.Integer("TRUESUM_MAX_BLOCKS", 1, kMaxBlocks, &settings.max_blocks);
  read.SwitchOrInteger("TRUESUM_INVARIANT", kMostSegments, &settings.invariant);
  ReadSummarySettings(read, &settings);
  return settings;
}

}  // namespace

std::string Names(TypeSet types) {
  std::string names;
  for (int type = 0; type < kTypeCount; ++type) {
    if ((types >> type & 1) != 0) names.append(names.empty() ? "" : ",").append(kTypes[type].name);
  }
  return names;
}

Settings ParseSettings(const Variables& variables) {
  VariableReader read(variables);
  Settings settings = ReadSettings(read);
  settings.error = read.error();
  for (const auto& [name, value] : variables) {
    const Status known = name.rfind("TRUESUM_", 0) == 0 ? read.CheckName(name) : Status{};
    if (!known.ok()) settings.warnings.push_back(known.message);
  }
  return settings;
}

Status CheckSettingName(const std::string& name) {
  const Variables none;
  VariableReader read(none);
  ReadSettings(read);
  return read.CheckName(name);
}

Status CompareSettings(int rank, const SharedSettings& mine, int peer,
                       const SharedSettings& theirs) {
  const auto list = [](const SharedSettings& settings) {
    const auto text = [](int64_t value) { return value == kUnset ? "" : std::to_string(value); };
    return std::vector<std::string>{std::string("MODE=") + Name(settings.mode),
                                    std::string("ROUTE=") + Name(settings.route),
                                    "CHECK_CALLS=" + text(settings.check_calls ? 1 : 0),
                                    "EARLY_SET_UP=" + text(settings.early_set_up ? 1 : 0),
                                    "AUDIT_EVERY=" + text(settings.audit_every),
                                    "ONE_SHOT_BYTES=" + text(settings.one_shot_bytes),
                                    "TWO_SHOT_BYTES=" + text(settings.two_shot_bytes),
                                    "EXCHANGE_BYTES=" + text(settings.exchange_bytes),
                                    "CHUNK_BYTES=" + text(settings.chunk_bytes)};
  };
  const auto a = list(mine);
  const auto b = list(theirs);
  const auto [ours, other] = std::mismatch(a.begin(), a.end(), b.begin());
  if (ours == a.end()) return {};
  return Mismatch("ranks disagree: rank {} has TRUESUM_{}, but rank {} has TRUESUM_{}", rank,
                  ours->c_str(), peer, other->c_str());
}

}  // namespace truesum
