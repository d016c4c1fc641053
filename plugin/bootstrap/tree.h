// A binary tree of TCP connections over the ranks of a communicator. It carries the allgathers of
// set-up. It then stays, because a connection's closing tells that a rank is gone, and the tree
// brings that news to all.
//
// The ranks under each rank follow it in number, so an allgather goes up in one piece a subtree.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_TREE_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_TREE_H_

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/bootstrap/departure.h"
#include "plugin/bootstrap/listener.h"
#include "plugin/bootstrap/store.h"

namespace truesum {

// `addresses` has one for each rank.
Neighbours NeighboursOf(int rank, const std::vector<Address>& addresses);

// The reason for doing without truesum when this rank is not there.
Status Absent(int rank);

// All methods but Connect are safe from any thread.
class Tree {
 public:
  Tree(int rank, int size, const Token& token) : rank_(rank), size_(size), token_(token) {}

  // Collective, once every rank's listener is open. It succeeds only if all ranks have come. A rank
  // that is not coming closes its listener, and the failure spreads as each rank destroys its tree.
  Status Connect(Listener listener, const Address& own, const Neighbours& neighbours,
                 const KeepWaitingFor& keep_waiting);
  const std::vector<Address>& addresses() const { return addresses_; }  // By rank.
  const Token& token() const { return token_; }

  // Allgathers with the same `tag` come in the same order on all ranks. Others may overlap.
  Status Allgather(uint64_t tag, const void* mine, void* all, size_t bytes_per_rank,
                   const KeepWaitingFor& keep_waiting);

  // Tells all ranks that this one has failed.
  void GiveUp(const std::string& reason);
  // Calls all ranks to a meeting. Those are numbered from 1 on, and each is announced only once.
  void Summon(uint64_t meeting);
  uint64_t summoned() const { return summoned_; }  // The latest that this rank has heard of.
  // Passes on what has arrived, and gives the first departure that this rank has heard of.
  std::optional<Departure> Poll();

 private:
  struct Link {
    int rank;
    int ranks_behind;  // An allgather brings so many ranks' bytes over this link.
    Connection connection;
    std::list<Frame> gathered = {};
    size_t gathered_bytes = 0;
    bool broken = false;

    bool closed() const { return broken || connection.closed(); }
  };

  Status AdmitChildren(Listener& listener, std::list<Connection>* probes,
                       const Neighbours& neighbours, const KeepWaitingFor& keep_waiting);
  void Spread(const Frame& frame, const Link* from);
  void Read(Link& link);
  Status Await(const std::function<bool()>& done, const std::string& whom,
               const KeepWaitingFor& keep_waiting);
  Status Take(Link& link, uint64_t tag, size_t bytes_per_rank, const KeepWaitingFor& keep_waiting,
              std::string* bytes);
  void Post(Link& link, uint64_t tag, const std::string& bytes);

  const int rank_;
  const int size_;
  const Token token_;
  std::vector<Address> addresses_;
  std::mutex mutex_;         // Guards the rest.
  std::vector<Link> links_;  // In the order of their ranks, so a parent comes first.
  std::optional<Departure> departure_;
  std::atomic<uint64_t> summoned_{0};
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_TREE_H_
