#include "plugin/nccl/network/workspace.h"

namespace truesum::nccl {

size_t Workspace::NeededBytes() const {
  if (shared_ == nullptr) return sizes_.bytes() + sizes_.staging_bytes;
  const std::lock_guard lock(shared_->mutex);
  return OwnBytes() + (shared_->arena.expired() ? kNetworkScratchBytes : 0);
}

// As in NCCL, each communicator reports all that it shares.
size_t Workspace::HeldBytes() const {
  return ScratchBytes(team_.device(), OwnBytes()) + (shared_ != nullptr ? kNetworkScratchBytes : 0);
}

Status Workspace::JoinArena() {
  const std::lock_guard lock(shared_->mutex);
  arena_ = shared_->arena.lock();
  if (arena_ != nullptr) return {};
  auto arena = std::make_shared<Arena>();
  if (team_.device().facts().gpu) {
    Settings settings = team_.settings();
    settings.ordered_launches = false;
    TRUESUM_TRY(OpenGpu(team_.ordinal(), settings, &arena->device));
  } else {
    arena->device = OpenHost();
  }
  TRUESUM_TRY(
      AllocateScratch(*arena->device, kNetworkScratchBytes, &arena->memory, &arena->handle));
  shared_->arena = arena_ = std::move(arena);
  return {};
}

Status Workspace::Allocate() {
  if (shared_ != nullptr) TRUESUM_TRY(JoinArena());
  TRUESUM_TRY(AllocateScratch(team_.device(), OwnBytes(), &own_));
  halves_ = arena_ != nullptr ? arena_->memory.get() + RoundUp(sizes_.staging_bytes, 128)
                              : own_.get() + sizeof(NetworkState);
  return {};
}

void Workspace::Release() {
  own_.reset();
  arena_.reset();
}

Workspace::Half Workspace::HalfOf(int64_t step) const {
  char* start = halves_ + step % 2 * sizes_.half_bytes();
  return {start, start + sizes_.outgoing_bytes,
          start + sizes_.outgoing_bytes + sizes_.incoming_bytes};
}

Status Workspace::InTurn(void* stream, const std::function<Status()>& work) const {
  if (shared_ == nullptr) return work();
  const std::lock_guard lock(shared_->enqueuing);
  TRUESUM_TRY(arena_->device->Begin({stream}));
  Status status = work();
  KeepFirst(&status, arena_->device->End({stream}));
  return status;
}

}  // namespace truesum::nccl
