// How the ranks of a new communicator find each other, or find that one of them lacks truesum. Such
// a rank would never answer a collective, so each rank makes itself known before it enters NCCL's
// creation. Once NCCL returns, all have entered, and whoever cannot be found is not coming.
//
// Ranks on one node meet over Unix sockets; see team/unix_bootstrap.h. Otherwise they form a TCP
// tree. For that they get their neighbours' addresses from the id's store, or from their parent
// communicator.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_RENDEZVOUS_H_
#define TRUESUM_PLUGIN_NCCL_COMM_RENDEZVOUS_H_

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/nccl/library/library.h"
#include "plugin/nccl/network/bootstrap.h"
#include "plugin/team/team.h"
#include "plugin/team/watchdog.h"

namespace truesum::nccl {

// No step before Hold can fail. A rank that meets with trouble just cannot be found, and Hold then
// gives every rank an obstacle. `key` is what Family gives for the call that makes a child.
class Rendezvous {
 public:
  // With `secret`, nothing that tells of the program's calls goes over TCP.
  Rendezvous(const Library& nccl, Team& team, bool secret)
      : nccl_(nccl), team_(team), secret_(secret) {}
  ~Rendezvous() { Close(); }
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;

  // These come before NCCL's creation. `root` is the id's, and `store` need not be valid.
  void ListenOnNode(uint64_t key, int slot, int slots);
  void CheckIn(const StoreHandle& store, const Address& root, int rank, int size, bool may_wait);
  void FollowShrink(Rendezvous& parent, uint64_t key, std::vector<int> excluded);

  // These come after it, and are collective for all of the parent's ranks. The team must be open,
  // unless this rank has no part in a split's children.
  void FollowSplit(Rendezvous& parent, uint64_t key, int color);
  void FollowGrowth(Rendezvous& parent, uint64_t key);
  // Keeps the store of an id for growing this communicator, which only one of its ranks may see.
  void KeepForGrowth(const StoreHandle& store);

  // Collective, for an open team. Either all ranks then have a bootstrap, or all have an obstacle.
  Status Hold(ncclComm_t comm, Status* obstacle);
  const Bootstrap& bootstrap() const { return bootstrap_; }
  bool has_met() const { return has_met_; }
  bool has_tree() { return tree() != nullptr; }

  // Stops listening, which tells the ranks that have found this one that it is not coming.
  void Withdraw();
  // For a call that NCCL has refused, after which the program may try again with the same id.
  void LeaveStoreOpen() { store_ = {}; }
  void Close();

 private:
  void ListenForTree(const Token& token, const Address& root);
  Status FindNeighbours(ncclComm_t comm, Neighbours* neighbours);
  Status FormTree(ncclComm_t comm);
  std::shared_ptr<Tree> tree();
  std::optional<Departure> FirstDeparture();

  const Library& nccl_;
  Team& team_;
  const bool secret_;
  int slots_ = 0;

  // These serve until the rendezvous is held.
  Address root_ = {};
  StoreHandle store_ = {};
  std::vector<Address> addresses_;  // By rank, if they come from the parent.
  Status trouble_;                  // The first reason why this rank cannot be part of a tree.
  Token token_ = {};
  Listener listener_;
  Memory relay_staging_;

  Bootstrap bootstrap_;
  std::atomic<bool> has_met_{false};
  std::mutex mutex_;  // Guards the rest once the ranks have met, since children read it.
  std::shared_ptr<const Port> port_;  // The survivors of a shrink find each other here again.
  std::shared_ptr<Tree> tree_;
  std::optional<Departure> departure_;
  StoreHandle growth_store_ = {};
  Ticker ticker_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_RENDEZVOUS_H_
