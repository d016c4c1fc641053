// Tests a route inside a node at set-up, with real all-reduces.

#ifndef TRUESUM_PLUGIN_PEER_SELF_TEST_H_
#define TRUESUM_PLUGIN_PEER_SELF_TEST_H_

#include "plugin/peer/peer_executor.h"

namespace truesum {

// Collective. It fails if a sum is wrong. One whose data never comes needs a deadline.
Status SelfTest(Device& device, PeerExecutor& executor);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_SELF_TEST_H_
