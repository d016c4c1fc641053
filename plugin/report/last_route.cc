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
  const std::string text = fmt::format("{} ranks take the route {}, with up to {} blocks, since {}",
                                       team.ranks, Name(plan.route), plan.blocks, why);
  Log(setback ? LogLevel::kWarn : LogLevel::kInfo, rank,
      fmt::format("truesum {}, mode {}: {}", TRUESUM_VERSION, Name(team.settings.mode), text));
  const std::lock_guard lock(last_route_mutex);
  CopyText(text, last_route);
}

std::string LastRoute() {
  const std::lock_guard lock(last_route_mutex);
  return last_route;
}

}  // namespace truesum
