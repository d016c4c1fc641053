// An executor carries out a team's calls along one route.

#ifndef TRUESUM_PLUGIN_TEAM_EXECUTOR_H_
#define TRUESUM_PLUGIN_TEAM_EXECUTOR_H_

#include <vector>

#include "plugin/base/status.h"
#include "plugin/plan/call.h"
#include "plugin/plan/planner.h"

namespace truesum {

// Bytes of the device's memory, by whether Suspend frees them.
struct HeldMemory {
  size_t suspendable = 0;
  size_t persistent = 0;
};

// The team's device is current in all methods but Poll and held_memory.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual const Plan& plan() const = 0;

  // Collective, before the first call. It adds what a team that is never used can do without.
  virtual Status Grow() { return {}; }

  // Enqueues valid, non-empty calls that all have the same stream, and appends the planner's choice
  // for each. If it fails after enqueuing something, it also sets the team's failure.
  virtual Status Run(const std::vector<Call>& calls, std::vector<Choice>* choices) = 0;

  // The scratch that the ranks share, if the route has any.
  virtual const Peers* peers() const { return nullptr; }

  // Sets the team's failure if a kernel has reported one. It may be called from any thread.
  virtual void Poll() {}

  // This does not change during a suspension. It may be called from any thread.
  virtual HeldMemory held_memory() { return {}; }

  // Suspend frees the scratch while no call runs. Resume is collective, and puts the scratch back
  // at the addresses that captured graphs hold.
  virtual void Suspend() {}
  virtual Status Resume() { return {}; }
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_EXECUTOR_H_
