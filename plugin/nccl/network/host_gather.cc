#include "plugin/nccl/network/host_gather.h"

#include <cstring>

#include "plugin/base/log.h"
#include "plugin/nccl/library/errors.h"
#include "plugin/team/watchdog.h"

namespace truesum::nccl {
namespace {

constexpr char kAllRanks[] = "all ranks to join; do all preload truesum, in the same mode?";

// A blocking communicator's first collective waits inside NCCL until all ranks have come. So the
// watchdog asks the patience meanwhile, and fails the team when that runs out.
class Vigil final : public Watched {
 public:
  Vigil(Team& team, const Patience& patience) : team_(team), patience_(patience) {}
  ~Vigil() { StopWatching(this); }
  Vigil(const Vigil&) = delete;
  Vigil& operator=(const Vigil&) = delete;

  void Tick() override {
    const Status cause = team_.failure().Set(patience_.KeepWaitingFor(kAllRanks));
    if (cause.code == TRUESUM_TIMED_OUT) LogOnce(LogLevel::kWarn, team_.rank(), cause.message);
  }

 private:
  Team& team_;
  const Patience& patience_;
};

}  // namespace

Status HostGather::Complete(ncclResult_t result, const char* what) {
  return Completed(nccl_, result, what, [this](ncclResult_t* state) -> Status {
    TRUESUM_TRY(team_.failure().Get());
    *state = StateOf(nccl_, comm_);
    return {};
  });
}

Status HostGather::AllocateStaging() {
  const size_t bytes = team_.size() * sizeof(Member);
  pinned_ = team_.device().AllocatePinned(bytes, &staging_).ok();
  if (pinned_) return {};
  staging_.reset();
  return team_.device().Allocate(bytes, &staging_, nullptr, nullptr);
}

Status HostGather::Copy(void* to, const void* from, size_t bytes) {
  if (pinned_) {
    memcpy(to, from, bytes);
    return {};
  }
  Device& device = team_.device();
  TRUESUM_TRY(device.Copy(to, from, bytes, device.own_stream()));
  return device.AwaitOwnStream(nullptr);
}

Status HostGather::Run(const void* mine, void* all, size_t bytes_per_rank) {
  if (team_.size() == 1) {
    memcpy(all, mine, bytes_per_rank);
    return {};
  }
  if (!team_.has_device()) return team_.device_status();
  Device& device = team_.device();
  const Device::Scope scope(device, true);
  if (staging_ == nullptr) TRUESUM_TRY(AllocateStaging());
  char* own = staging_.get() + team_.rank() * bytes_per_rank;
  TRUESUM_TRY(team_.failure().Get());
  TRUESUM_TRY(Copy(own, mine, bytes_per_rank));
  const Patience patience(team_.settings(), team_.failure(), team_.rank());
  Vigil vigil(team_, patience);
  // A rank that can start no thread must still be able to tell the others so.
  static_cast<void>(StartWatching(&vigil));
  TRUESUM_TRY(Complete(nccl_.ncclAllGather(own, staging_.get(), bytes_per_rank, ncclUint8, comm_,
                                           static_cast<cudaStream_t>(device.own_stream())),
                       "ncclAllGather"));
  TRUESUM_TRY(device.AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(patience.KeepWaitingFor(kAllRanks));
    return Complete(ncclInProgress, "NCCL");
  }));
  TRUESUM_TRY(team_.failure().Get());  // An aborted kernel of NCCL's just ends.
  return Copy(all, staging_.get(), team_.size() * bytes_per_rank);
}

}  // namespace truesum::nccl
