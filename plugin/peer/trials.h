// Times the two routes inside a node against each other, during set-up.

#ifndef TRUESUM_PLUGIN_PEER_TRIALS_H_
#define TRUESUM_PLUGIN_PEER_TRIALS_H_

#include <memory>
#include <string>
#include <vector>

#include "plugin/peer/peer_executor.h"

namespace truesum {

// Collective, for two open executors. It also gives the faster one the thresholds that it has
// found. One that fails is taken out, and its failure is the `setback`.
Status PutFasterFirst(Team& team, std::vector<std::unique_ptr<PeerExecutor>>* executors,
                      std::string* why, Status* setback);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_TRIALS_H_
