// Takes a communicator's team from nothing to a route, or to the agreement that it can have none.
//
// Set-up waits for other ranks only where NCCL does. While the communicator is created, the ranks
// meet, compare settings and open a route inside their node. What takes much memory waits for the
// first collective of any kind, at which NCCL connects the ranks: the network route, or the large
// window of a route inside a node.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_
#define TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_

#include <atomic>
#include <optional>

#include "plugin/nccl/comm/config.h"
#include "plugin/nccl/comm/rendezvous.h"
#include "plugin/peer/node_route.h"

namespace truesum::nccl {

enum class Stage : uint8_t {
  kUnopened,  // Not even the rank is known.
  kUnjoined,  // The device is open, but the ranks have not met.
  kJoined,    // They have met. The first collective does the rest.
  kRouted,    // The team is ready for sums.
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
        rendezvous_(nccl, team, config.encrypted),
        types_(team.settings().shared.types) {}

  // Says that truesum sees the communicator being created, so that Meet will follow.
  Rendezvous& ExpectRendezvous() {
    expects_rendezvous_ = true;
    return rendezvous_;
  }
  Rendezvous& rendezvous() { return rendezvous_; }

  // Leaves kUnopened. NCCL must have finished creating the communicator.
  Status Open();
  // Collective, at creation. It may leave the rest to Complete.
  Status Meet();
  // Collective, at the first collective. It reaches one of the last three stages. `first_sum` is
  // that collective, unless NCCL has been given one.
  Status Complete(const std::optional<Call>& first_sum);

  // Frees what set-up holds, once the team is closed and NCCL's kernels have ended.
  void Close() {
    rendezvous_.Close();
    warm_up_zeros_.reset();
  }

  Stage stage() const { return stage_; }
  bool on_network() const { return on_network_; }
  // Whether TRUESUM_TYPES names the type, on all ranks once they have met.
  bool Chooses(Type type) const {
    return (types_.load(std::memory_order_relaxed) & SetOf(type)) != 0;
  }
  // Why the stage is kDeclined or kRefusing.
  const Status& reason() const { return reason_; }
  // Whether a failed set-up makes this reduction an error. Every rank gets the same answer,
  // whatever its own settings are, since one that went on to NCCL would wait there for those that
  // refuse.
  bool Refuses(Type type, Op op) const {
    return stage_ == Stage::kRefusing && (types_to_refuse_ & SetOf(type)) != 0 && !NeverRounds(op);
  }

 private:
  Status Join();
  Status OpenNetwork();
  void Decline(const Status& reason, bool strict);

  const Library& nccl_;
  const ncclComm_t& handle_;
  const Config& config_;
  Team& team_;
  const SharedBuffers& buffers_;
  Rendezvous rendezvous_;
  bool expects_rendezvous_ = false;
  std::atomic<Stage> stage_{Stage::kUnopened};
  std::atomic<bool> on_network_{false};
  std::atomic<TypeSet> types_;
  Status reason_;
  TypeSet types_to_refuse_ = 0;
  Memory warm_up_zeros_;
};

// Does what would later have to wait for the running kernels of the thread's current GPU.
void PrepareGpu();

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_
