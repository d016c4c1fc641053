#include "plugin/nccl/network/host_gather.h"

#include <cstring>

#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {

Status HostGather::Complete(ncclResult_t result, const char* what) {
  return Completed(nccl_, result, what, [this](ncclResult_t* state) -> Status {
    TRUESUM_TRY(team_.failure().Get());
    *state = StateOf(nccl_, comm_);
    return {};
  });
}

Status HostGather::Run(const void* mine, void* all, size_t bytes_per_rank) {
  if (team_.size() == 1) {
    memcpy(all, mine, bytes_per_rank);
    return {};
  }
  if (!team_.has_device()) return team_.device_status();
  Device& device = team_.device();
  const Device::Scope scope(device, true);
  if (staging_ == nullptr)
    TRUESUM_TRY(device.AllocatePinned(team_.size() * sizeof(Member), &staging_));
  char* own = staging_.get() + team_.rank() * bytes_per_rank;
  memcpy(own, mine, bytes_per_rank);
  TRUESUM_TRY(team_.failure().Get());
  TRUESUM_TRY(Complete(nccl_.ncclAllGather(own, staging_.get(), bytes_per_rank, ncclUint8, comm_,
                                           static_cast<cudaStream_t>(device.own_stream())),
                       "ncclAllGather"));
  const Patience patience(team_.settings(), team_.failure(), team_.rank());
  TRUESUM_TRY(device.AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(
        patience.KeepWaitingFor("all ranks to join; do all preload truesum, in the same mode?"));
    return Complete(ncclInProgress, "NCCL");
  }));
  TRUESUM_TRY(team_.failure().Get());  // An aborted kernel of NCCL's just ends.
  memcpy(all, staging_.get(), team_.size() * bytes_per_rank);
  return {};
}

}  // namespace truesum::nccl
