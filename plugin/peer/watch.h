// Looks after one rank's waiting kernels from the host. A kernel that has waited for a while writes
// whom it waits for into the alarm. The watch fails the team if that rank is gone or too late, or
// if a kernel has found that ranks disagree.

#ifndef TRUESUM_PLUGIN_PEER_WATCH_H_
#define TRUESUM_PLUGIN_PEER_WATCH_H_

#include <chrono>

#include "kernels/protocol/scratch.h"
#include "plugin/team/team.h"
#include "plugin/team/watchdog.h"

namespace truesum {

class Watch final : public Watched {
 public:
  // The times are in seconds, and 0 means never.
  Watch(Team& team, Alarm* alarm, Failure& failure, double warn_after, double timeout);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  Status Start();

  // Safe from any thread.
  void CheckSignatures() const;

  void Tick() override;

 private:
  using Clock = std::chrono::steady_clock;

  struct Wait {
    uint32_t call = 0;
    Clock::time_point since;
    Clock::time_point last_seen;
    int ticks = 0;
    int ticks_after_departure = 0;
    bool warned = false;
  };

  Status CheckWait(int distance, Clock::time_point now);

  Team& team_;
  Alarm* const alarm_;
  Failure& failure_;
  const double warn_after_;
  const double timeout_;
  Wait waits_[kMaxPeerRanks];
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_WATCH_H_
