// Takes a communicator's team from nothing to a route, or to the agreement that it can have none.
//
// Set-up waits for other ranks only where NCCL does. While the communicator is created, the ranks
// meet, compare settings and open a route inside their node. What takes much memory waits for the
// first collective of any kind, at which NCCL connects the ranks: the network route, or the large
// staging buffer of a route inside a node.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_
#define TRUESUM_PLUGIN_NCCL_COMM_SET_UP_H_

#include <atomic>
#include <optional>

#include "plugin/nccl/comm/family.h"
#include "plugin/nccl/comm/lifecycle.h"
#include "plugin/nccl/comm/rendezvous.h"
#include "plugin/nccl/library/config.h"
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

class SetUp {
 public:
  // A `handle` that is set already shows that truesum has missed the communicator's creation.
  SetUp(const Library& nccl, const ncclComm_t& handle, const Config& config, const Family& family,
        Team& team, Lifecycle& lifecycle, const SharedBuffers& buffers)
      : nccl_(nccl),
        handle_(handle),
        config_(config),
        family_(family),
        team_(team),
        lifecycle_(lifecycle),
        buffers_(buffers),
        rendezvous_(nccl, team, config.encrypted),
        expects_rendezvous_(handle == nullptr),
        types_(team.settings().shared.types) {}

  Rendezvous& rendezvous() { return rendezvous_; }

  // Fails as NCCL would for a communicator that is not ready for a call. After it, the team knows
  // its rank and size.
  Status CheckReady();

  // These two are collective. A failure leaves the ranks out of step, and so fails the team. Meet
  // comes at creation, and calls `follow_parent`, if there is one, once the team is open.
  Status Meet(const std::function<void(Rendezvous&)>& follow_parent);
  // Comes at the first collective, and reaches one of the last three stages. `first_sum` is that
  // collective, unless NCCL has been given one.
  Status Complete(const std::optional<Call>& first_sum);
  // Tells the ranks that have found this one at creation that it is not coming.
  void Withdraw();

  // Frees what set-up holds, once the team is closed and NCCL's kernels have ended.
  void Close() {
    rendezvous_.Close();
    warm_up_zeros_.reset();
  }

  Stage stage() const { return stage_; }
  bool takes_sums() const {
    const Stage stage = stage_;
    return stage == Stage::kJoined || stage == Stage::kRouted;
  }
  // The same on all ranks once they have met, and 0 if truesum does not run on them.
  uint64_t team_id() const { return takes_sums() ? team_.membership().id() : 0; }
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
  Status Open();
  Status FindRanks();
  Status Join();
  Status Connect(const std::optional<Call>& first_sum);
  Status OpenNetwork();
  void Decline(const Status& reason, bool strict);

  const Library& nccl_;
  const ncclComm_t& handle_;
  const Config& config_;
  const Family& family_;
  Team& team_;
  Lifecycle& lifecycle_;
  const SharedBuffers& buffers_;
  Rendezvous rendezvous_;
  const bool expects_rendezvous_;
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
