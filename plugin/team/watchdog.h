// One thread looks after the waiting kernels of all teams and routes, 20 times a second. It exists
// only while there is something to look after. A route only finds out whom its kernels wait for.
// Timeout decides what follows from that, alike on every route.

#ifndef TRUESUM_PLUGIN_TEAM_WATCHDOG_H_
#define TRUESUM_PLUGIN_TEAM_WATCHDOG_H_

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "plugin/bootstrap/departure.h"
#include "plugin/team/team.h"

namespace truesum {

// Has that thread call a function, from Start until Stop.
class Ticker {
 public:
  Ticker() = default;
  ~Ticker() { Stop(); }
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;

  // `tick` must not wait, and so must not use CUDA.
  Status Start(std::function<void()> tick);
  // After this, no tick runs.
  void Stop();
};

// A wait of a kernel for other ranks, as a route sees it at one tick.
struct Stall {
  int key;  // Waits with the same key get only one warning.
  std::string whom;
  double seconds;
  bool steady;                         // It has been seen often enough to deserve a warning.
  std::optional<Departure> departure;  // Only if the route is sure that the wait will not end.
};

class Timeout {
 public:
  // For the program's calls. It has the limits of the settings, and logs why the team fails.
  explicit Timeout(Team& team);
  // For calls of set-up's, which have a `failure` of their own and get no warning.
  Timeout(Failure& failure, double seconds) : failure_(failure), limit_seconds_(seconds) {}
  ~Timeout() { failure_.Unlisten(this); }
  Timeout(const Timeout&) = delete;
  Timeout& operator=(const Timeout&) = delete;

  Failure& failure() const { return failure_; }

  // Sets the failure if the rank has gone or the time is up, and otherwise may warn.
  void Check(const Stall& stall);

 private:
  Failure& failure_;
  const double limit_seconds_;  // 0 means never, here and below.
  const double warn_after_seconds_ = 0;
  const int rank_ = -1;
  const char* const setting_ = "";
  std::set<int> warned_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_WATCHDOG_H_
