// Sets a team up for a route inside a node: through peer memory, or through host memory.

#ifndef TRUESUM_PLUGIN_PEER_NODE_ROUTE_H_
#define TRUESUM_PLUGIN_PEER_NODE_ROUTE_H_

#include "plugin/peer/shared_buffers.h"
#include "plugin/team/team.h"

namespace truesum {

// Collective, for a team that has joined. Either every rank's team gets an executor, or every rank
// gets an `obstacle`. `allgather` is used only if the team's bootstrap is not connected yet.
// `buffers` must outlive the executor. With `staging_bytes`, the scratch is for sums across nodes.
// Without them, the caller has the executor Grow before its first call. TeamFacts has both.
Status OpenNodeRoute(Team& team, const Allgather& allgather, const SharedBuffers& buffers,
                     Status* obstacle, int64_t staging_bytes = 0, bool staging_elsewhere = false);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_NODE_ROUTE_H_
