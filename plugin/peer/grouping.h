// Puts a group's short and medium sums together, so that they take one launch and one latency.

#ifndef TRUESUM_PLUGIN_PEER_GROUPING_H_
#define TRUESUM_PLUGIN_PEER_GROUPING_H_

#include <vector>

#include "plugin/device/device.h"
#include "plugin/plan/planner.h"

namespace truesum {

// So many calls from the first on.
struct Stretch {
  size_t first;
  size_t count;
};

// Finds the stretches that are worth a GroupJob. No sum of one writes what another reads or writes.
std::vector<Stretch> FindStretches(const Plan& plan, const std::vector<Call>& calls,
                                   const std::vector<Choice>& choices, int rank);

// This also changes the choices to what the group does.
void MakeGroupJob(const Plan& plan, const Peers& peers, const Call* calls, Choice* choices,
                  size_t count, GroupJob* job);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PEER_GROUPING_H_
