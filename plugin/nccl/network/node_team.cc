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

NodeTeam::NodeTeam(Team& whole, const Rails::Node& ranks, const Plan& plan,
                   const Workspace& workspace)
    : whole_(whole),
      ranks_(ranks),
      plan_(plan),
      workspace_(workspace),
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
  TRUESUM_TRY(OpenNodeRoute(team_, bootstrap.AsAllgather(), no_buffers_, obstacle,
                            plan_.network.staging_bytes, workspace_.arena() != nullptr));
  return obstacle->ok() ? MapArenas(obstacle) : Status{};
}

Status NodeTeam::MapArenas(Status* obstacle) {
  const Arena* arena = workspace_.arena().get();
  if (arena == nullptr || executor()->plan().layout.in_host_memory) return {};
  SharedMemory::Request request = {team_.device(), kNetworkScratchBytes};
  request.existing = arena->memory;
  request.existing_handle = arena->handle.number();
  return arenas_.Share(team_, request, obstacle);
}

void NodeTeam::Suspend() {
  arenas_.Release();
  if (executor() != nullptr) executor()->Suspend();
}

Status NodeTeam::Resume() {
  if (executor() == nullptr) return {};
  TRUESUM_TRY(executor()->Resume());
  Status obstacle;
  if (!arenas_.held()) TRUESUM_TRY(MapArenas(&obstacle));
  return obstacle;
}

Job NodeTeam::SyncJob(Control* own) {
  if (executor() != nullptr) {
    Job job = truesum::SyncJob(*executor()->peers());
    for (int d = 0; d < team_.size() && arenas_.held(); ++d)
      job.staging[d] = reinterpret_cast<Vector*>(arenas_.of((team_.rank() + d) % team_.size()));
    return job;
  }
  Peers alone = {};
  alone.layout.ranks = 1;
  alone.scratch[0] = reinterpret_cast<char*>(own);
  return truesum::SyncJob(alone);
}

}  // namespace truesum::nccl
