// The news that a rank has gone, or has failed. That is no error until someone waits for it.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_DEPARTURE_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_DEPARTURE_H_

#include <chrono>
#include <string>

#include "plugin/base/status.h"

namespace truesum {

struct Departure {
  int rank;
  bool gave_up;
  std::string reason;    // It may be empty.
  bool relayed = false;  // The reason is the loss of a third rank, which is then the one to name.
  bool stopped = false;  // It timed out or was aborted, perhaps in a call that its peers complete.
  std::chrono::steady_clock::time_point learnt = std::chrono::steady_clock::now();

  Status AsFailure(const char* when = "while other ranks waited for it") const {
    if (!gave_up) return PeerLost("rank {} died or left {}", rank, when);
    if (relayed) return {TRUESUM_PEER_LOST, reason};
    return PeerLost("rank {} gave up{}{}", rank, reason.empty() ? "" : ": ", reason);
  }
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_DEPARTURE_H_
