#include "plugin/peer/shared_memory.h"

#include <cstring>

namespace truesum {
namespace {

// What a rank sends along with the descriptor of its memory.
struct Offer {
  PackedStatus status;
  size_t bytes;
};

Status Compare(int rank, size_t bytes, const std::vector<Message>& messages) {
  std::vector<Offer> offers(messages.size());
  for (size_t peer = 0; peer < offers.size(); ++peer)
    memcpy(&offers[peer], messages[peer].bytes.data(), sizeof(Offer));
  TRUESUM_TRY(FirstFailure(offers));
  for (size_t peer = 0; peer < offers.size(); ++peer) {
    if (offers[peer].bytes == bytes) continue;
    return Mismatch("ranks disagree: rank {} allocates {} bytes, but rank {} allocates {}", rank,
                    bytes, peer, offers[peer].bytes);
  }
  return {};
}

}  // namespace

Status SharedMemory::Share(Team& team, const Request& request, Status* outcome) {
  const int rank = team.rank();
  addresses_.resize(team.size());
  by_rank_.resize(team.size());
  Descriptor handle;
  const Status allocated = Catching([&]() -> Status {
    TRUESUM_TRY(request.own);
    by_rank_[rank] = request.existing;
    if (request.existing != nullptr) return {};
    Device& device = request.device;
    TRUESUM_TRY(
        request.scratch
            ? AllocateScratch(device, request.bytes, &by_rank_[rank], &handle, &addresses_[rank])
            : device.Allocate(request.bytes, &by_rank_[rank], &handle, &addresses_[rank]));
    return request.fill ? request.fill(of(rank)) : Status{};
  });

  const Offer offer = {PackedStatus::Of(allocated), request.bytes};
  std::vector<Message> offers;
  UnixBootstrap& bootstrap = team.bootstrap();
  TRUESUM_TRY(bootstrap.Gather(UnixBootstrap::Channel::kSetUp, &offer, sizeof offer,
                               handle.valid() ? handle.number() : request.existing_handle, nullptr,
                               &offers));
  *outcome = Compare(rank, request.bytes, offers);
  const auto map_peers = [&] { return ImportAll(rank, request, offers); };
  if (outcome->ok()) TRUESUM_TRY(bootstrap.Agree(Catching(map_peers), outcome));
  if (!outcome->ok()) Release();
  return {};
}

Status SharedMemory::ImportAll(int rank, const Request& request,
                               const std::vector<Message>& offers) {
  for (int peer = 0; peer < static_cast<int>(offers.size()); ++peer) {
    if (peer == rank || !request.mapped_by_peers) continue;
    const Descriptor& file = offers[peer].file;
    const Status status = file.valid() ? request.device.Import(file, request.bytes, &by_rank_[peer],
                                                               &addresses_[peer])
                                       : Status{TRUESUM_SYSTEM_ERROR, "no file descriptor is free"};
    if (!status.ok()) {
      return {status.code, fmt::format("cannot map rank {}'s memory: {}", peer, status.message)};
    }
  }
  if (request.pin_for == nullptr) return {};
  for (const Memory& memory : by_rank_) TRUESUM_TRY(request.pin_for->Pin(request.bytes, memory));
  return {};
}

}  // namespace truesum
