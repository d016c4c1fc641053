// What matters to truesum of a communicator's ncclConfig_t.

#ifndef TRUESUM_PLUGIN_NCCL_LIBRARY_CONFIG_H_
#define TRUESUM_PLUGIN_NCCL_LIBRARY_CONFIG_H_

#include <atomic>
#include <string>

#include "plugin/base/settings.h"
#include "plugin/nccl/library/functions.h"

namespace truesum::nccl {

struct Config {
  bool blocking = true;
  int64_t max_ctas = kUnset;
  bool graph_mixing = true;
  bool ordered_launches = false;
  bool split_shares = false;  // Whether those children share NCCL's resources with it.
  bool shrink_shares = false;
  int traffic_class = NCCL_CONFIG_UNDEF_INT;
  std::string net_name;
  bool encrypted = false;
};

// Whether the program has asked NCCL to encrypt the sockets of the communicators that it makes
// next.
inline std::atomic<bool> encrypts_sockets{false};

// As in NCCL, the variables override `config`, and a null `config` means that of the parent.
Config ConfigOf(const ncclConfig_t* config, const Config& parent = {});

// The process's settings, as they apply to a communicator with this config.
Settings SettingsFor(const Config& config);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_LIBRARY_CONFIG_H_
