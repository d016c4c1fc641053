#include "plugin/nccl/comm/store_relay.h"

#include <cstring>

#include "plugin/base/log.h"
#include "plugin/nccl/comm/await_nccl.h"
#include "plugin/team/watchdog.h"

namespace truesum::nccl {
namespace {

constexpr char kAllRanks[] = "all ranks to join; do all have truesum and TRUESUM_EARLY_SET_UP?";

}  // namespace

Status RelayStoreHandle(const Library& nccl, ncclComm_t comm, Team& team, Memory* staging,
                        StoreHandle* store) {
  if (!team.has_device()) return team.device_status();
  Device& device = team.device();
  const Device::Scope scope(device, true);
  TRUESUM_TRY(device.AllocatePinned(sizeof *store, staging));
  memcpy(staging->get(), store, sizeof *store);
  const SetUpTimeout timeout(team.settings(), team.failure(), team.rank());
  // A blocking communicator's first send waits inside NCCL until its peer has come. So the watchdog
  // checks the timeout meanwhile, and fails the team when that runs out.
  Ticker ticker;
  static_cast<void>(ticker.Start([&] {
    const Status cause = team.failure().Set(timeout.KeepWaitingFor(kAllRanks));
    if (cause.code == TRUESUM_TIMED_OUT) LogOnce(LogLevel::kWarn, team.rank(), cause.message);
  }));

  // In each round, the ranks that have the handle send it to as many that do not.
  auto* stream = static_cast<cudaStream_t>(device.own_stream());
  const int rank = team.rank();
  for (int have = 1; have < team.size(); have *= 2) {
    ncclResult_t result = ncclSuccess;
    if (rank < have && rank + have < team.size()) {
      result = nccl.ncclSend(staging->get(), sizeof *store, ncclUint8, rank + have, comm, stream);
    } else if (rank >= have && rank < 2 * have) {
      result = nccl.ncclRecv(staging->get(), sizeof *store, ncclUint8, rank - have, comm, stream);
    }
    TRUESUM_TRY(AwaitNccl(nccl, comm, team.failure(), result));
  }
  TRUESUM_TRY(device.AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(timeout.KeepWaitingFor(kAllRanks));
    return AwaitNccl(nccl, comm, team.failure(), ncclInProgress);
  }));
  memcpy(store, staging->get(), sizeof *store);
  return team.failure().Get();  // An aborted kernel of NCCL's just ends.
}

}  // namespace truesum::nccl
