// Looks after one rank's waiting kernels from the host. A kernel that has waited for a while writes
// whom it waits for into the status page. The watch reports that to the timeout, and fails the team
// if a kernel has found that ranks disagree.

#ifndef TRUESUM_PLUGIN_PEER_WATCH_H_
#define TRUESUM_PLUGIN_PEER_WATCH_H_

#include <chrono>

#include "kernels/protocol/scratch.h"
#include "plugin/team/team.h"
#include "plugin/team/watchdog.h"

namespace truesum {

class Watch {
 public:
  // These two are as in Timeout.
  Watch(Team& team, StatusPage* status_page)
      : team_(team), status_page_(status_page), timeout_(team) {}
  Watch(Team& team, StatusPage* status_page, Failure& failure, double seconds)
      : team_(team), status_page_(status_page), timeout_(failure, seconds) {}
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  Status Start();
  void Stop() { ticker_.Stop(); }

  // Safe from any thread.
  void CheckSignatures() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Wait {
    uint32_t call = 0;
    Clock::time_point since;
    Clock::time_point last_seen = {};
    int ticks = 0;
    int ticks_after_departure = 0;
  };

  void Tick();
  void CheckWait(int distance, Clock::time_point now);

  Team& team_;
  StatusPage* const status_page_;
  Timeout timeout_;
  Wait waits_[kMaxPeerRanks];
  Ticker ticker_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_WATCH_H_
