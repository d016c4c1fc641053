// NCCL's own variables, as far as they bind truesum. They come from the environment and from the
// files in which NCCL looks for them.

#ifndef TRUESUM_PLUGIN_NCCL_LIBRARY_VARIABLES_H_
#define TRUESUM_PLUGIN_NCCL_LIBRARY_VARIABLES_H_

#include "plugin/base/settings.h"

namespace truesum::nccl {

// The variables that have no place in Settings. The first five override a communicator's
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
};

const NcclVariables& GlobalNcclVariables();
NcclVariables PeekAtNcclVariables();  // As PeekAtSettings.

// The host's name as NCCL writes it in its log and in that file's name.
std::string HostNameInLog();

// Reads truesum's variables and NCCL's. NCCL itself reports bad values of its own, so here they
// count as unset.
Settings ParseAllSettings(const Variables& variables);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_LIBRARY_VARIABLES_H_
