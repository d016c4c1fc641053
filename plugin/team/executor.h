// An executor carries out a team's calls along one route.

#ifndef TRUESUM_PLUGIN_TEAM_EXECUTOR_H_
#define TRUESUM_PLUGIN_TEAM_EXECUTOR_H_

#include <vector>

#include "plugin/base/status.h"
#include "plugin/plan/call.h"
#include "plugin/plan/planner.h"

namespace truesum {

// The team's device is current in all methods but Poll.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual const Plan& plan() const = 0;

  // Enqueues valid, non-empty calls that all have the same stream, and appends the algorithm of
  // each. If it fails after enqueuing something, it also sets the team's failure.
  virtual Status Run(const std::vector<Call>& calls, std::vector<Algorithm>* algorithms) = 0;

  // The scratch that the ranks share, if the route has any.
  virtual const Peers* peers() const { return nullptr; }

  // Sets the team's failure if a kernel has reported one. It may be called from any thread.
  virtual void Poll() {}

  // Suspend frees the scratch while no call runs. Resume is collective, and puts the scratch back
  // at the addresses that captured graphs hold.
  virtual void Suspend() {}
  virtual Status Resume() { return {}; }
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_EXECUTOR_H_
