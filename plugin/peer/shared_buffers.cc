#include "plugin/peer/shared_buffers.h"

#include <algorithm>

#include "plugin/base/process.h"

namespace truesum {

Status SharedBuffers::Allocate(Team& team, size_t bytes, const Status& own, void** buffer) {
  TRUESUM_TRY(team.status());
  const Device::Scope scope(team.device(), true);
  SharedBuffer shared = {nullptr, nullptr, bytes, {}};
  Status outcome;
  SharedMemory::Request request = {team.device(), bytes, false, own};
  request.mapped_by_peers = !team.executor().plan().layout.board;
  TRUESUM_TRY(team.failure().Set(shared.memory.Share(team, request, &outcome)));
  TRUESUM_TRY(outcome);
  for (int rank = 0; rank < team.size(); ++rank) shared.views.push_back(shared.memory.of(rank));
  shared.key = shared.begin = shared.views[team.rank()];
  *buffer = shared.views[team.rank()];
  Add(std::move(shared));
  return {};
}

void SharedBuffers::Add(SharedBuffer buffer) { entries_.push_back({std::move(buffer), ++added_}); }

bool SharedBuffers::Remove(const void* key) {
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.buffer.key == key; });
  if (found == entries_.end()) return false;
  entries_.erase(found);
  return true;
}

const SharedBuffers::Entry* SharedBuffers::Find(const void* address, size_t bytes) const {
  for (const Entry& entry : entries_) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(entry.buffer.begin);
    if (offset < entry.buffer.bytes && bytes <= entry.buffer.bytes - offset) return &entry;
  }
  return nullptr;
}

uint32_t SharedBuffers::Locate(const Call& call, int rank, Reduction* reduction) const {
  // Only the root has an output, so the others could not tell whether it is shared.
  if (call.shape.rooted()) return 0;
  const Entry* input = Find(call.send, call.input_bytes());
  const Entry* output = input == nullptr ? nullptr : Find(call.recv, call.output_bytes());
  if (output == nullptr) return 0;

  // Peers write to this rank's output only if the call gathers. If not, it may lie anywhere.
  const bool gathers = call.shape.gathers();
  const size_t input_offset = call.Input(0) - input->buffer.begin;
  const size_t output_offset = gathers ? call.Output(0) - output->buffer.begin : 0;
  for (int peer = 0; peer < call.shape.ranks; ++peer) {
    // A rank keeps to one address for its own memory, since caches may not recognise an alias.
    if (peer == rank) continue;
    reduction->send[peer] = input->buffer.views[peer] + input_offset;
    reduction->recv[peer] = output->buffer.views[peer] + output_offset;
  }
  const uint64_t digest =
      Mix(Mix(Mix(input->serial, input_offset), gathers ? output->serial : 0), output_offset);
  return static_cast<uint32_t>(digest >> (64 - kPlaceBits)) | 1;
}

}  // namespace truesum
