// A batch is what truesum has collected of a group, or of a single call, by the time that it ends.
//
// One rule orders it: set-up, then sums, then transfers, with the sums on a side stream. Set-up is
// whatever happens once and makes the host wait, such as connecting ranks, so a first transfer
// counts as set-up too. A peer may need a sum before it makes a transfer, or the reverse, and in
// this order neither holds up the other.
//
// truesum cannot use NCCL while the program's group is open. So the launch has two rounds, each of
// sums and then a group of NCCL's, with truesum's own set-up between them. The first round ends
// the program's group. All goes in the first round, unless the rule or a need for NCCL defers it.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_BATCH_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_BATCH_H_

#include <functional>
#include <optional>
#include <vector>

#include "plugin/nccl/comm/communicator.h"

namespace truesum::nccl {

// What one communicator's calls in a batch need.
struct Needs {
  bool nccl_for_sums = false;  // Its sums can be launched only once the program's group has ended.
  bool set_up = false;         // It has its first collective, whoever computes that.
  bool audit = false;

  // No other communicator has a say. Ranks may group their communicators differently, and must
  // still agree on whether this one's sums come before or after its collectives in NCCL.
  bool second_round() const { return nccl_for_sums || set_up || audit; }
};

// Applies the rule to a batch's transfers, once it has been given the needs of all communicators.
class TransferOrder {
 public:
  void Add(const Needs& needs) {
    // An audit alone leaves the group whole, so that NCCL computes just what it would have.
    sums_follow_ = sums_follow_ || needs.nccl_for_sums;
    set_up_follows_ = set_up_follows_ || needs.set_up;
  }

  // The other end of a `first` transfer may be unable to return from its call, and so to reach a
  // sum, until NCCL has connected the two. After a communicator's first collective, any transfer
  // may be one. So none waits for set-up, unless it must follow its own communicator's sums. A
  // GPU can waive even that; see Batch::HandOverTransfers.
  bool second_round(const Needs& own, bool first) const {
    const bool connects = (first && own.second_round()) || (set_up_follows_ && !own.nccl_for_sums);
    return sums_follow_ && !connects;
  }
  bool set_up_follows() const { return set_up_follows_; }

 private:
  bool sums_follow_ = false;
  bool set_up_follows_ = false;
};

// A send or a receive.
struct Transfer {
  bool outgoing;
  void* data;
  size_t count;
  ncclDataType_t type;
  int peer;
  void* stream;
};

// What a call that goes to NCCL makes it launch.
enum class Work : uint8_t { kNothing, kCollective, kTransfer };

// One communicator's calls in a batch.
struct Tasks {
  CommunicatorPtr comm;
  std::vector<Call> sums = {};
  std::vector<Transfer> transfers = {};  // Those that NCCL has not been given yet.
  std::optional<Call> audited = {};      // NCCL computes this call, and truesum checks it.
  std::optional<StreamSet> streams = {};
  bool nccl_has_collective = false;  // With either of these, the main stream is one of NCCL's.
  bool nccl_has_transfer = false;
  bool transfers_lead = false;  // Its transfers precede its sums, which must not wait for them.
  Needs needs = {};

  void UseStream(void* stream, Work work);
};

class Batch {
 public:
  using End = std::function<ncclResult_t()>;  // Ends NCCL's group.

  Tasks& TasksOf(const CommunicatorPtr& comm);
  // Notes a call that NCCL has been given.
  void NoteForwarded(const CommunicatorPtr& comm, void* stream, Work work);

  // Launches all. Where a non-blocking communicator would have to wait, that happens on another
  // thread, and the result is ncclInProgress.
  ncclResult_t Launch(const Library& nccl, const End& end);
  // Gives NCCL the whole batch, to estimate its time.
  ncclResult_t Simulate(const Library& nccl, const End& end);
  // Ends NCCL's group without launching what it holds.
  void Drop(const Library& nccl, const End& end) const;

  void Clear();

 private:
  void HandOverTransfers(const Library& nccl, const TransferOrder& order);
  Status BeginCalls();
  void ForkBeforeTransfers();
  Status FirstRound(const Library& nccl, const End& end, ncclResult_t* result);
  Status SecondRound(const Library& nccl, ncclResult_t* result);
  Status StartSecondRound(const Library& nccl, ncclResult_t result);

  std::vector<Tasks> comms_;
  bool nccl_has_work_ = false;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_BATCH_H_
