#include "plugin/nccl/network/node_team.h"

#include <algorithm>

#include "plugin/peer/node_route.h"

namespace truesum::nccl {
namespace {

Settings SettingsInNode(Settings settings, const Plan& plan) {
  settings.shared.mode = Mode::kExact;
  settings.max_blocks = plan.blocks;
  return settings;
}

}  // namespace

NodeTeam::NodeTeam(Team& whole, const Rails::Node& ranks, const Plan& plan)
    : whole_(whole),
      ranks_(ranks),
      plan_(plan),
      team_(SettingsInNode(whole.settings(), plan), &whole, ranks) {}

Status NodeTeam::Listen() {
  const auto position = std::find(ranks_.begin(), ranks_.end(), whole_.rank()) - ranks_.begin();
  team_.Open(static_cast<int>(position), static_cast<int>(ranks_.size()), whole_.ordinal());
  TRUESUM_TRY(team_.device_status());
  return team_.size() == 1 ? Status{}
                           : team_.bootstrap().Listen(whole_.membership().id(), team_.rank());
}

Status NodeTeam::Open(Status* obstacle) {
  if (team_.size() == 1) return {};
  UnixBootstrap& bootstrap = team_.bootstrap();
  TRUESUM_TRY(bootstrap.Connect(team_.rank(), team_.size(), team_.size(), obstacle));
  if (obstacle->ok()) TRUESUM_TRY(team_.Join(bootstrap.AsAllgather(), {}, obstacle));
  if (!obstacle->ok()) return {};
  return OpenNodeRoute(team_, bootstrap.AsAllgather(), no_buffers_, obstacle,
                       plan_.network.staging_bytes);
}

Job NodeTeam::SyncJob(Control* own) {
  if (executor() != nullptr) return truesum::SyncJob(*executor()->peers());
  Peers alone = {};
  alone.layout.ranks = 1;
  alone.scratch[0] = reinterpret_cast<char*>(own);
  return truesum::SyncJob(alone);
}

}  // namespace truesum::nccl
