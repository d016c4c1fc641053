#include "plugin/base/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "plugin/base/conf_files.h"
#include "plugin/base/process.h"

namespace truesum {
namespace {

// NCCL takes the home directory from the user database, and not from HOME.
std::string HomeDirectory() {
  std::vector<char> text(16 << 10);
  passwd entry = {};
  passwd* found = nullptr;
  getpwuid_r(getuid(), &entry, text.data(), text.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

struct Sources {
  Variables variables;
  std::vector<std::string> warnings;
};

Sources ReadEnvironment() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    // A name with spaces is NCCL's copy of a line of its files, and sets nothing.
    if ((*entry)[strcspn(*entry, "= \t")] == '=') Insert(*entry, &variables);
  }
  const std::string& chosen = variables["NCCL_CONF_FILE"];
  std::vector<std::string> warnings = AddConfFiles(
      {chosen.empty() ? HomeDirectory() + "/.nccl.conf" : chosen, "/etc/nccl.conf"}, &variables);
  return {std::move(variables), std::move(warnings)};
}

std::atomic<bool> environment_is_kept = false;

const Sources& Environment() {
  static const auto* sources = new Sources(ReadEnvironment());
  environment_is_kept = true;
  return *sources;
}

// NCCL reads a number as strtol does, so it may be hexadecimal and have anything behind it.
int64_t Number(const std::string& text) { return strtol(text.c_str(), nullptr, 0); }

NcclVariables ParseNcclVariables(const Variables& variables) {
  NcclVariables values;
  VariableReader read(variables);
  read.Integer("NCCL_COMM_BLOCKING", 0, 1, &values.blocking);
  read.Integer("NCCL_GRAPH_MIXING_SUPPORT", 0, 1, &values.graph_mixing);
  read.Integer("NCCL_LAUNCH_ORDER_IMPLICIT", 0, 1, &values.ordered_launches);
  read.Integer("NCCL_COMM_SPLIT_SHARE_RESOURCES", 0, 1, &values.split_shares);
  read.Integer("NCCL_COMM_SHRINK_SHARE_RESOURCES", 0, 1, &values.shrink_shares);
  read.Integer("NCCL_MULTI_RANK_GPU_ENABLE", 0, 1, &values.ranks_may_share_a_gpu);
  values.fixed_id = !read.Text("NCCL_COMM_ID").empty();
  values.interfaces = read.Text("NCCL_SOCKET_IFNAME");
  values.blocking_launches = Number(read.Text("CUDA_LAUNCH_BLOCKING")) != 0;
  values.one_queue = Number(read.Text("CUDA_DEVICE_MAX_CONNECTIONS")) == 1;
  return values;
}

// A level is a name, or the position of one in a shorter list. Some names are of paths that never
// lie between two GPUs, and so mean the same as the name before them.
void ReadLinkSettings(VariableReader& read, Settings* settings) {
  using Kind = LinkKind;
  constexpr Kind kNumbered[] = {Kind::kNone, Kind::kOneSwitch, Kind::kSwitches, Kind::kHostBridge,
                                Kind::kSockets};
  std::optional<Kind>& level = settings->peer_level;
  read.Choice<std::optional<Kind>>("NCCL_P2P_LEVEL",
                                   {{"loc", Kind::kNone},
                                    {"nvl", Kind::kNvlink},
                                    {"nvb", Kind::kNvlink},
                                    {"c2c", Kind::kNvlink},
                                    {"pix", Kind::kOneSwitch},
                                    {"pxb", Kind::kSwitches},
                                    {"p2c", Kind::kSwitches},
                                    {"pxn", Kind::kSwitches},
                                    {"phb", Kind::kHostBridge},
                                    {"sys", Kind::kSockets}},
                                   &level);
  const std::string text = read.Text("NCCL_P2P_LEVEL");
  if (text[0] >= '0' && text[0] <= '9')
    level = kNumbered[std::min<uint64_t>(Number(text), std::size(kNumbered) - 1)];
  if (level == Kind::kNone) settings->peer_memory_veto = "NCCL_P2P_LEVEL";
  if (Number(read.Text("NCCL_P2P_DISABLE")) == 1) settings->peer_memory_veto = "NCCL_P2P_DISABLE";
  settings->host_memory_veto = Number(read.Text("NCCL_SHM_DISABLE")) == 1;
}

// Whether a list such as "INIT,COLL", "ALL" or "^INIT" takes in `word`.
bool Selects(const std::string& list, const std::string& word) {
  const bool inverted = list[0] == '^';
  std::istringstream entries(Lower(list.substr(inverted ? 1 : 0)));
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (Trim(entry) == word || Trim(entry) == "all") return !inverted;
  }
  return inverted;
}

void ReadLogSettings(const Variables& variables, Settings* settings) {
  VariableReader read(variables);
  read.Choice<LogLevel>("NCCL_DEBUG",
                        {{"none", LogLevel::kNone},
                         {"info", LogLevel::kInfo},
                         {"abort", LogLevel::kInfo},
                         {"trace", LogLevel::kTrace}},
                        &settings->log_level);
  if (Selects(read.Text("NCCL_DEBUG_LEVELS"), "info"))
    settings->log_level = std::max(settings->log_level, LogLevel::kInfo);
  settings->logs_sums =
      settings->log_level >= LogLevel::kInfo && Selects(read.Text("NCCL_DEBUG_SUBSYS"), "coll");
  // To NCCL, spaces around the name are part of it.
  const auto file = variables.find("NCCL_DEBUG_FILE");
  if (file != variables.end())
    settings->log_file = ExpandPath(file->second, {{"%%", "%"}, {"%h", HostNameInLog()}});
}

// The innermost launcher comes first.
void ReadLauncher(VariableReader& read, Settings* settings) {
  for (const auto& [rank_name, ranks_name] : {std::pair("RANK", "WORLD_SIZE"),
                                              {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                              {"PMI_RANK", "PMI_SIZE"},
                                              {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    int64_t ranks = kUnset;
    read.Integer(ranks_name, 1, INT32_MAX, &ranks);
    read.Integer(rank_name, 0, ranks - 1, &settings->launcher_rank);
    if (settings->launcher_rank == kUnset) continue;
    settings->launcher_ranks = ranks;
    return;
  }
}

Settings Overridden(const Sources& sources, const char* const* overrides) {
  Variables variables;
  Status mistake;
  for (; overrides != nullptr && *overrides != nullptr; ++overrides) {
    Variables one;
    if (!Insert(*overrides, &one)) {
      KeepFirst(&mistake,
                {TRUESUM_INVALID_SETTING,
                 fmt::format("the setting \"{}\" is not of the form NAME=value", *overrides)});
    } else if (const std::string& name = one.begin()->first; name.rfind("NCCL_", 0) != 0) {
      // Unlike the environment, this list is meant for truesum alone.
      KeepFirst(&mistake, CheckSettingName(name));
    }
    one.merge(variables);  // The later one wins.
    variables.swap(one);
  }
  const auto& [inherited, warnings] = sources;
  variables.insert(inherited.begin(), inherited.end());
  Settings settings = ParseAllSettings(variables);
  settings.warnings.insert(settings.warnings.end(), warnings.begin(), warnings.end());
  if (!mistake.ok()) settings.error = mistake;
  return settings;
}

}  // namespace

std::string HostNameInLog() {
  std::string name = HostName();
  name = name.substr(0, name.find('.'));
  std::replace_if(name.begin(), name.end(), [](char c) { return c == '%' || c == '/'; }, '-');
  return name;
}

Settings ParseAllSettings(const Variables& variables) {
  Settings settings = ParseSettings(variables);
  settings.nccl = ParseNcclVariables(variables);
  settings.graph_mixing = settings.nccl.graph_mixing != 0;
  settings.ordered_launches = settings.nccl.ordered_launches == 1;

  VariableReader read(variables);
  int64_t max_ctas = kUnset;
  read.Integer("NCCL_MAX_CTAS", 1, INT32_MAX, &max_ctas);
  settings.max_blocks = LowerCap(settings.max_blocks, max_ctas);
  // The first is the older name of the second, which wins.
  read.Integer("NCCL_MAX_NRINGS", 1, INT32_MAX, &settings.block_limit);
  read.Integer("NCCL_MAX_NCHANNELS", 1, INT32_MAX, &settings.block_limit);
  read.Integer("NCCL_MEM_SYNC_DOMAIN", 0, 1, &settings.sync_domain);
  // Without either of these, NCCL connects all ranks while it creates a communicator.
  settings.connects_at_creation =
      read.Text("NCCL_RUNTIME_CONNECT") == "0" || read.Text("NCCL_CUMEM_ENABLE") == "0";
  ReadLinkSettings(read, &settings);
  ReadLogSettings(variables, &settings);
  ReadLauncher(read, &settings);
  settings.node_name = read.Text("NCCL_HOSTID");
  return settings;
}

const Settings& GlobalSettings() {
  static const auto* settings = new Settings(SettingsWith(nullptr));
  return *settings;
}

Settings SettingsWith(const char* const* overrides) { return Overridden(Environment(), overrides); }

Settings PeekAtSettings(const char* const* overrides) {
  return Overridden(environment_is_kept ? Environment() : ReadEnvironment(), overrides);
}

}  // namespace truesum
