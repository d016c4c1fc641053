// What carries out a team's calls along one route.

#ifndef TRUESUM_PLUGIN_CARRIER_H_
#define TRUESUM_PLUGIN_CARRIER_H_

#include "plugin/call.h"
#include "plugin/planner.h"
#include "plugin/status.h"

namespace truesum {

class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual const Plan& plan() const = 0;

  // Enqueues a valid, non-empty call, with the device current, and tells how.
  virtual Status Run(const Call& call, Algorithm* algorithm) = 0;

  // From any thread, once the team has failed: calls that end from now on leave NaN.
  virtual void VoidCalls() {}
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_CARRIER_H_
