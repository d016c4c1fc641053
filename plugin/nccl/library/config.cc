#include "plugin/nccl/library/config.h"

#include <cstring>

#include "plugin/base/environment.h"

namespace truesum::nccl {
namespace {

// This field of NCCL 2.31 is newer than the pinned header. Two others lie before it.
constexpr size_t kLaunchOrderImplicit = offsetof(ncclConfig_t, numRmaCtx) + 3 * sizeof(int);

// The program may have been compiled with a header that does not have the field yet.
int FieldOf(const ncclConfig_t& config, size_t offset, unsigned since_version) {
  int value = NCCL_CONFIG_UNDEF_INT;
  if (config.version >= since_version && config.size >= offset + sizeof value) {
    memcpy(&value, reinterpret_cast<const char*>(&config) + offset, sizeof value);
  }
  return value;
}

}  // namespace

Config ConfigOf(const ncclConfig_t* config, const Config& parent) {
  Config result = parent;
  if (config != nullptr) {
    const int max_ctas = FieldOf(*config, offsetof(ncclConfig_t, maxCTAs), NCCL_VERSION(2, 17, 0));
    const int graph_usage =
        FieldOf(*config, offsetof(ncclConfig_t, graphUsageMode), NCCL_VERSION(2, 29, 0));
    const bool names_net = config->version >= NCCL_VERSION(2, 17, 0) && config->netName != nullptr;
    result = {FieldOf(*config, offsetof(ncclConfig_t, blocking), 0) != 0,
              max_ctas > 0 ? max_ctas : kUnset,
              graph_usage != 0 && graph_usage != 1,
              FieldOf(*config, kLaunchOrderImplicit, NCCL_VERSION(2, 31, 0)) == 1,
              FieldOf(*config, offsetof(ncclConfig_t, splitShare), NCCL_VERSION(2, 18, 0)) == 1,
              FieldOf(*config, offsetof(ncclConfig_t, shrinkShare), NCCL_VERSION(2, 27, 0)) == 1,
              FieldOf(*config, offsetof(ncclConfig_t, trafficClass), NCCL_VERSION(2, 26, 0)),
              names_net ? config->netName : ""};
  }
  result.encrypted = parent.encrypted || encrypts_sockets;
  const NcclVariables& variables = GlobalSettings().nccl;
  if (variables.blocking != kUnset) result.blocking = variables.blocking != 0;
  if (variables.graph_mixing != kUnset) result.graph_mixing = variables.graph_mixing != 0;
  if (variables.ordered_launches != kUnset)
    result.ordered_launches = variables.ordered_launches != 0;
  if (variables.split_shares != kUnset) result.split_shares = variables.split_shares != 0;
  if (variables.shrink_shares != kUnset) result.shrink_shares = variables.shrink_shares != 0;
  return result;
}

Settings SettingsFor(const Config& config) {
  Settings settings = GlobalSettings();
  settings.max_blocks = LowerCap(settings.max_blocks, config.max_ctas);
  settings.graph_mixing = config.graph_mixing;
  settings.ordered_launches = config.ordered_launches;
  // That check would send the calls' shapes in the clear. The kernels compare them all the same.
  if (config.encrypted) settings.shared.check_calls = false;
  // NCCL's kernels never release the next one early, so programs may omit their grid wait.
  settings.releases_next_kernel = false;
  settings.takes_several_addends = false;
  return settings;
}

}  // namespace truesum::nccl
