// Takes a communicator's team from nothing to a route, or to the agreement that it can have none.
//
// If all ranks are on one node, they meet over Unix sockets when the communicator is created, where
// NCCL waits for them anyway. Other ranks can talk only through NCCL, and a rank without truesum
// would never answer. So they wait until the first sum shows that truesum is wanted, unless
// TRUESUM_EARLY_SET_UP says that all ranks have it.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_
#define TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_

#include <atomic>

#include "plugin/nccl/comm/config.h"
#include "plugin/nccl/network/host_gather.h"
#include "plugin/peer/node_route.h"

namespace truesum::nccl {

enum class Stage : uint8_t {
  kUnopened,  // Not even the rank is known.
  kUnjoined,  // The device is open, but the ranks have not met.
  kJoined,    // They have met, and cannot share memory. The first sum opens the network route.
  kRouted,    // The team has an executor.
  kDeclined,  // truesum cannot run on some rank, so sums go to NCCL.
  kRefusing,  // Sums are an error, because of a bad setting or of TRUESUM_STRICT.
};

// A failure of any of these steps leaves the ranks out of step, so the caller must fail the team.
class SetUp {
 public:
  SetUp(const Library& nccl, const ncclComm_t& handle, const Config& config, Team& team,
        const SharedBuffers& buffers)
      : nccl_(nccl),
        handle_(handle),
        config_(config),
        team_(team),
        buffers_(buffers),
        gather_(nccl, handle, team) {}

  // Before NCCL starts to create the communicator, so that every rank is listening once it is done.
  void Listen(uint64_t key, int slot, int slots);

  // Leaves kUnopened. NCCL must have finished creating the communicator.
  Status Open();
  // Collective, at creation. It may leave the rest to Complete.
  Status Meet();
  // Collective, at the first sum. It reaches one of the last three stages.
  Status Complete();

  Stage stage() const { return stage_; }
  bool on_network() const { return on_network_; }
  bool complete() const { return stage_ >= Stage::kRouted; }
  // Why the stage is kDeclined or kRefusing.
  const Status& reason() const { return reason_; }
  // Whether a failed set-up makes this reduction an error. Every rank gets the same answer,
  // whatever its own settings are, since one that went on to NCCL would wait there for those that
  // refuse.
  bool Refuses(Type type, Op op) const {
    return stage_ == Stage::kRefusing && (types_to_refuse_ & SetOf(type)) != 0 && !NeverRounds(op);
  }

 private:
  Status Join(const Allgather& allgather, Growth growth);
  void Decline(const Status& reason, bool strict);

  const Library& nccl_;
  const ncclComm_t& handle_;
  const Config& config_;
  Team& team_;
  const SharedBuffers& buffers_;
  HostGather gather_;
  int slots_ = 0;
  std::atomic<Stage> stage_{Stage::kUnopened};
  std::atomic<bool> on_network_{false};
  Status reason_;
  TypeSet types_to_refuse_ = 0;
};

// Does what would later have to wait for the running kernels of the thread's current GPU.
void PrepareGpu();

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_
