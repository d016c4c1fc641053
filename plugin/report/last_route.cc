#include "plugin/report/last_route.h"

#include <mutex>

#include "plugin/base/log.h"
#include "plugin/base/version.h"

namespace truesum {
namespace {

std::mutex last_route_mutex;
char last_route[1024];

}  // namespace

void AnnounceRoute(int rank, const TeamFacts& team, const Plan& plan, const std::string& why,
                   bool setback) {
  const std::string text = StrFormat("%d ranks take the route %s, with up to %d blocks, since %s",
                                     team.ranks, Name(plan.route), plan.blocks, why.c_str());
  Log(setback ? LogLevel::kWarn : LogLevel::kInfo, rank,
      StrFormat("truesum %s, mode %s: %s", TRUESUM_VERSION, Name(team.settings.mode),
                text.c_str()));
  const std::lock_guard lock(last_route_mutex);
  snprintf(last_route, sizeof last_route, "%s", text.c_str());
}

std::string LastRoute() {
  const std::lock_guard lock(last_route_mutex);
  return last_route;
}

}  // namespace truesum
