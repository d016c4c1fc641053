#include "plugin/nccl/library/variables.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace truesum {
namespace nccl {
namespace {

// NCCL takes the home directory from the user database, and not from HOME.
std::string HomeDirectory() {
  std::vector<char> text(16 << 10);
  passwd entry = {};
  passwd* found = nullptr;
  getpwuid_r(getuid(), &entry, text.data(), text.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

// NCCL copies every line of its files into the environment, but only when it first needs them.
// Reading the files here gives all ranks the same settings, whichever function each calls first.
Variables ReadEnvironment() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    Insert(*entry, &variables);
  }
  const std::string& chosen = variables["NCCL_CONF_FILE"];
  for (const std::string& path :
       {chosen.empty() ? HomeDirectory() + "/.nccl.conf" : chosen, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.rfind('#', 0) != 0) Insert(line, &variables);
    }
  }
  return variables;
}

const Variables& Environment() {
  static const auto* variables = new Variables(ReadEnvironment());
  return *variables;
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

}  // namespace

const NcclVariables& GlobalNcclVariables() {
  static const NcclVariables values = ParseNcclVariables(Environment());
  return values;
}

Settings ParseAllSettings(const Variables& variables) {
  Settings settings = ParseSettings(variables);
  const NcclVariables values = ParseNcclVariables(variables);
  settings.graph_mixing = values.graph_mixing != 0;
  settings.ordered_launches = values.ordered_launches == 1;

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
  read.Choice<LogLevel>("NCCL_DEBUG",
                        {{"none", LogLevel::kNone},
                         {"info", LogLevel::kInfo},
                         {"abort", LogLevel::kInfo},
                         {"trace", LogLevel::kTrace}},
                        &settings.log_level);
  settings.node_name = read.Text("NCCL_HOSTID");
  return settings;
}

}  // namespace nccl

const Settings& GlobalSettings() {
  static const auto* settings = new Settings(nccl::ParseAllSettings(nccl::Environment()));
  return *settings;
}

Settings SettingsWith(const char* const* overrides) {
  Variables variables;
  Status malformed;
  for (; overrides != nullptr && *overrides != nullptr; ++overrides) {
    Variables one;
    if (!Insert(*overrides, &one)) {
      malformed = {TRUESUM_INVALID_SETTING,
                   StrFormat("the setting \"%s\" is not of the form NAME=value", *overrides)};
    }
    one.merge(variables);  // The later one wins.
    variables.swap(one);
  }
  variables.insert(nccl::Environment().begin(), nccl::Environment().end());
  Settings settings = nccl::ParseAllSettings(variables);
  if (!malformed.ok()) settings.error = malformed;
  return settings;
}

}  // namespace truesum
