// Tells the user how a team was routed: in the log, and through truesum_last_route.

#ifndef TRUESUM_PLUGIN_REPORT_LAST_ROUTE_H_
#define TRUESUM_PLUGIN_REPORT_LAST_ROUTE_H_

#include <string>

#include "plugin/plan/planner.h"

namespace truesum {

// A `setback` is worth a warning: a better route should have worked, or was asked for.
void AnnounceRoute(int rank, const TeamFacts& team, const Plan& plan, const std::string& why,
                   bool setback);

std::string LastRoute();

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_LAST_ROUTE_H_
