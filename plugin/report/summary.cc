#include "plugin/report/summary.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "plugin/base/version.h"
#include "plugin/report/counters.h"

namespace truesum {
namespace {

struct State {
  std::mutex mutex;
  std::set<const ErrorStats*> live;
  ErrorStats retired[kTypeCount] = {};
};

State& AllStats() {
  static auto* state = new State;
  return *state;
}

void Fold(const ErrorStats* stats, int type, ErrorStats* total) {
  stats += type * kStatsThreads;
  for (const ErrorStats* each = stats; each != stats + kStatsThreads; ++each) {
    total->elements += each->elements;
    total->misrounded += each->misrounded;
    total->max_ulps = std::max(total->max_ulps, each->max_ulps);
    total->error_squares += each->error_squares;
    total->value_squares += each->value_squares;
    total->error_times_value += each->error_times_value;
  }
}

std::string Ratio(double part, double whole) {
  return fmt::format("{:g}", whole == 0 ? 0 : part / whole);
}

// Keys and values are all truesum's own words and numbers, so none needs escaping.
struct Entry {
  std::string key;
  std::string json;
  std::string text;
};
struct Section {
  std::string key;
  std::string title;
  std::vector<Entry> entries;
  bool in_text = true;

  void Add(const char* name, const Total& total, const char* remark = nullptr) {
    const auto [calls, bytes] = total;
    if (calls == 0) return;
    entries.push_back({name, fmt::format("{{\"calls\":{},\"bytes\":{}}}", calls, bytes),
                       fmt::format("{} calls, {} bytes{}", calls, bytes,
                                   remark == nullptr ? "" : fmt::format(" ({})", remark))});
  }
  void Add(const char* name, const std::string& number, const char* remark = "") {
    entries.push_back({name, number, number + remark});
  }
  void Nest(const Section& inner) {
    if (!inner.entries.empty()) entries.push_back({inner.key, inner.Json(), inner.Text(6)});
  }

  std::string Json() const {
    std::string json;
    for (const Entry& entry : entries)
      json += fmt::format("{}\"{}\":{}", json.empty() ? "" : ",", entry.key, entry.json);
    return "{" + json + "}";
  }

  // Each line begins with its line break.
  std::string Text(int indent) const {
    std::string text;
    for (const Entry& entry : entries) {
      const int width = entry.text[0] == '\n' ? 0 : 25 - indent;
      text += fmt::format("\n{:{}}{:{}}{}", "", indent, entry.key, width, entry.text);
    }
    return text;
  }
};

Section AuditSection(int type) {
  const std::lock_guard lock(AllStats().mutex);
  ErrorStats total = AllStats().retired[type];
  for (const ErrorStats* stats : AllStats().live) Fold(stats, type, &total);
  const std::string name = kTypes[type].name;
  Section audit = {static_cast<Type>(type) == Type::kBf16 ? "audit" : "audit_" + name,
                   "audit of " + name + ": NCCL against the correctly rounded result",
                   {},
                   /*in_text=*/counters.audited[type].calls != 0};
  audit.Add("calls", std::to_string(counters.audited[type].calls), " sampled");
  audit.Add("elements", std::to_string(total.elements));
  audit.Add("misrounded", std::to_string(total.misrounded));
  audit.Add("misrounded_share",
            Ratio(static_cast<double>(total.misrounded), static_cast<double>(total.elements)));
  audit.Add("max_error_ulps", std::to_string(total.max_ulps),
            " (the largest, in the type's steps)");
  audit.Add("rms_relative_error",
            Ratio(std::sqrt(total.error_squares), std::sqrt(total.value_squares)),
            " (RMS error over RMS value)");
  audit.Add("bias", Ratio(total.error_times_value, total.value_squares),
            " (the share by which results are too large)");
  return audit;
}

void AddReasons(TypeSet types, Section* section) {
  for (int row = 0; row <= kSupportRows; ++row)
    section->Add(DecisionAt(row).key, Forwarded(types, row), DecisionAt(row).reason);
}

std::vector<Section> Sections(const SharedSettings& shared) {
  std::vector<Section> sections = {
      {"collectives", "computed by truesum", {}},
      {"algorithms", "by algorithm", {}},
      {"forwarded", "reductions of the chosen types that went to NCCL", {}},
      {"types", "all floating-point reductions: taken, or why they went to NCCL", {}}};
  for (int i = 0; i < int{std::size(kCollectiveNames)}; ++i) {
    sections[0].Add(kCollectiveNames[i], Taken(kAllTypes, i));
  }
  for (size_t i = 0; i < std::size(counters.algorithms); ++i) {
    sections[1].Add(kAlgorithmNames[i], Total{} += counters.algorithms[i]);
  }
  AddReasons(shared.types, &sections[2]);
  for (int type = 0; type <= kTypeCount; ++type) {
    Section fates = {CountedName(type), "", {}};
    fates.Add("taken", Taken(TypeSet{1} << type));
    AddReasons(TypeSet{1} << type, &fates);
    sections[3].Nest(fates);
    if (shared.mode == Mode::kAudit && shared.Chooses(static_cast<Type>(type)))
      sections.push_back(AuditSection(type));
  }
  if (counters.overflow.calls != 0) {
    sections.push_back(
        {"overflow", "messages between nodes that were too short for their sums", {}});
    sections.back().Add("messages", std::to_string(counters.overflow.calls));
    sections.back().Add("bytes", std::to_string(counters.overflow.bytes), " went over TCP instead");
  }
  return sections;
}

}  // namespace

std::string RenderSummary(const Settings& settings, int rank) {
  const Mode mode = settings.shared.mode;
  const std::vector<Section> sections = Sections(settings.shared);
  std::string json = fmt::format("{{\"truesum\":\"{}\",\"rank\":{},\"pid\":{},\"mode\":\"{}\"",
                                 TRUESUM_VERSION, rank, getpid(), Name(mode));
  std::string text = fmt::format("truesum {} summary: rank {}, process {}, mode {}\n",
                                 TRUESUM_VERSION, rank, getpid(), Name(mode));
  for (const Section& section : sections) {
    json += ",\"" + section.key + "\":" + section.Json();
    if (section.in_text && !section.entries.empty())
      text += "  " + section.title + section.Text(4) + "\n";
  }
  if (sections[3].entries.empty()) {
    const std::string note =
        "truesum saw no floating-point reduction. Likely causes: the program uses an engine's own "
        "all-reduce, or a second NCCL that is linked statically.";
    json += ",\"note\":\"" + note + "\"";
    text += "  " + note + "\n";
  }
  return settings.summary == SummaryFormat::kJson ? json + "}\n" : text;
}

void TrackErrorStats(const ErrorStats* stats) {
  const std::lock_guard lock(AllStats().mutex);
  AllStats().live.insert(stats);
}

void RetireErrorStats(const ErrorStats* stats) {
  const std::lock_guard lock(AllStats().mutex);
  if (AllStats().live.erase(stats) == 0) return;
  for (int type = 0; type < kTypeCount; ++type) Fold(stats, type, &AllStats().retired[type]);
}

}  // namespace truesum
