// Sets a team up for the route between nodes.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_ROUTE_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_ROUTE_H_

#include "plugin/nccl/network/private_comm.h"

namespace truesum::nccl {

// Collective, for a team that has joined and cannot share memory, for the reason `why`. Either
// every rank's team gets an executor, or every rank gets an `obstacle`. `bootstrap` must outlive
// both.
Status OpenNetworkRoute(const Library& nccl, const Parent& parent, Team& team,
                        const Bootstrap& bootstrap, const std::string& why, Status* obstacle);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_ROUTE_H_
