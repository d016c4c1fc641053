// Everything that truesum takes from the environment; docs/settings.md says what each means.

#ifndef TRUESUM_PLUGIN_BASE_SETTINGS_H_
#define TRUESUM_PLUGIN_BASE_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/arithmetic/types.h"
#include "plugin/base/status.h"
#include "plugin/base/variables.h"

namespace truesum {

enum class Mode : uint8_t { kExact, kFp32, kAtomic, kAudit, kOff };
inline constexpr const char* kModeNames[] = {"exact", "fp32", "atomic", "audit", "off"};
inline const char* Name(Mode value) { return kModeNames[static_cast<int>(value)]; }

// Whether truesum computes the results in this mode, as opposed to watching or standing aside.
inline bool Computes(Mode mode) { return mode != Mode::kAudit && mode != Mode::kOff; }

// The route inside a node that the user wants.
enum class RouteWish : uint8_t { kAuto, kPeer, kHost, kNetwork, kTimed };
inline constexpr const char* kRouteWishNames[] = {"auto", "peer", "host", "network", "timed"};
inline const char* Name(RouteWish value) { return kRouteWishNames[static_cast<int>(value)]; }

// What lies between two ranks' memories, from near to far. From kOneSwitch on, it is PCIe.
enum class LinkKind : uint8_t { kNone, kNvlink, kOneSwitch, kSwitches, kHostBridge, kSockets };
inline constexpr const char* kLinkNames[] = {"LOC", "NVL", "PIX", "PXB", "PHB", "SYS"};
inline const char* Name(LinkKind value) { return kLinkNames[static_cast<int>(value)]; }

enum class SummaryFormat : uint8_t { kOff, kText, kJson };
enum class LogLevel : uint8_t { kNone, kWarn, kInfo, kTrace };

constexpr int64_t kUnset = -1;
constexpr int64_t kMaxChunkBytes = int64_t{24} << 20;

// A set of types has a bit for each.
using TypeSet = uint32_t;
constexpr TypeSet SetOf(Type type) { return TypeSet{1} << static_cast<int>(type); }
constexpr TypeSet kAllTypes = (TypeSet{1} << kTypeCount) - 1;
// Lists the types as TRUESUM_TYPES takes them.
std::string Names(TypeSet types);

// The settings that ranks tell each other, and so plain data. They must agree on all but the types.
struct SharedSettings {
  Mode mode = Mode::kExact;
  RouteWish route = RouteWish::kAuto;
  bool check_calls = false;
  bool early_set_up = false;
  TypeSet types = kAllTypes;
  int64_t audit_every = 16;
  int64_t one_shot_bytes = kUnset;
  int64_t two_shot_bytes = kUnset;
  int64_t exchange_bytes = kUnset;
  int64_t chunk_bytes = kMaxChunkBytes;

  bool Chooses(Type type) const { return (types & SetOf(type)) != 0; }
};

// The lower of two caps, either of which may be unset.
inline int64_t LowerCap(int64_t a, int64_t b) {
  return a == kUnset || (b != kUnset && b < a) ? b : a;
}

// NCCL's variables that matter only in front of NCCL. The first five override a communicator's
// ncclConfig_t, so it matters whether they are set at all.
struct NcclVariables {
  int64_t blocking = kUnset;
  int64_t graph_mixing = kUnset;
  int64_t ordered_launches = kUnset;
  int64_t split_shares = kUnset;
  int64_t shrink_shares = kUnset;
  int64_t ranks_may_share_a_gpu = 0;
  bool fixed_id = false;           // NCCL_COMM_ID is set.
  std::string interfaces;          // NCCL_SOCKET_IFNAME.
  bool blocking_launches = false;  // CUDA_LAUNCH_BLOCKING is set.
  bool one_queue = false;          // CUDA_DEVICE_MAX_CONNECTIONS is 1.
};

struct Settings {
  SharedSettings shared;
  bool strict = false;
  bool force_cas = false;
  double timeout_seconds = 0;  // 0 means no timeout.
  double warn_after_seconds = 60;
  int64_t max_blocks = kUnset;  // Takes the place of the default, so it may also raise it.
  SummaryFormat summary = SummaryFormat::kOff;
  std::string summary_file;
  std::string witness;  // The abstract socket on which `truesum run` waits to hear of a rank.
  // Only the engines' plugins act on this. It is 0 for off, 1 for on, or else a number of segments.
  int64_t invariant = 0;

  // The rest has no variable of truesum's own. It follows the library that truesum stands before.
  int64_t block_limit = kUnset;        // Only ever lowers the number of blocks.
  bool graph_mixing = true;            // Graphs may be replayed among other graphs and eager calls.
  bool ordered_launches = false;       // Calls of different teams on a GPU start in issue order.
  int64_t sync_domain = 1;             // A cudaLaunchMemSyncDomain.
  bool releases_next_kernel = true;    // A dependent launch may start before a sum has ended.
  bool takes_several_addends = true;   // NCCL's calls have one a rank, and need less room.
  bool connects_at_creation = false;   // Not even a team's first call may wait for a peer's host.
  std::string peer_memory_veto;        // The name of a variable that forbids peer memory.
  std::optional<LinkKind> peer_level;  // The furthest link that peer memory may cross.
  bool host_memory_veto = false;
  std::string node_name;  // Replaces the host's identity.
  LogLevel log_level = LogLevel::kWarn;
  bool logs_sums = false;  // The library logs each of its own collectives.
  std::string log_file;    // The library writes its log there.
  int64_t launcher_rank = kUnset;
  int64_t launcher_ranks = kUnset;
  NcclVariables nccl;

  Status error;  // The first bad value, which has left its setting at the default.
  std::vector<std::string> warnings;
};

// Reads the TRUESUM_* variables.
Settings ParseSettings(const Variables& variables);

// Fails, and suggests the nearest one, unless the name is that of a TRUESUM_* variable.
Status CheckSettingName(const std::string& name);

// Names the first setting that differs, with both values.
Status CompareSettings(int rank, const SharedSettings& mine, int peer,
                       const SharedSettings& theirs);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_SETTINGS_H_
