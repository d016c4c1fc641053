// Who talks to whom in a sum across nodes. Every rank owns a slice, and has a leader in every node:
// the rank there that collects the node's addends for it, and hands its sums round. A rank is its
// own leader at home, and talks across the network only to its leaders and its clients. If all
// nodes are alike, those are the ranks at its own position in theirs, which form a rail.
//
// Owners stand in an order in which each leader's clients follow each other. A rank's place in that
// order is its turn.

#ifndef TRUESUM_PLUGIN_PLAN_RAILS_H_
#define TRUESUM_PLUGIN_PLAN_RAILS_H_

#include <vector>

namespace truesum {

class Rails {
 public:
  using Node = std::vector<int>;  // Its ranks, by position.
  struct Place {
    int node;
    int position;
    int turn;
  };

  explicit Rails(std::vector<Node> nodes);
  // Treats every rank as a node of its own.
  static Rails Flat(int ranks);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Place& PlaceOf(int rank) const { return places_[rank]; }
  const std::vector<int>& owners() const { return owners_; }  // By turn.
  // The rank at position i is the leader for the turns from element i up to the next.
  const std::vector<int>& FirstTurns(int node) const { return first_turns_[node]; }
  int LeaderOf(int owner, int node) const;
  // In the order of their turns. The rank itself is one.
  std::vector<int> ClientsOf(int rank) const;
  // Ascending ranks that include all of this one's leaders and clients, and all of theirs.
  std::vector<int> CommRanksOf(int rank) const;

  int largest_node() const { return largest_node_; }
  int most_clients() const { return most_clients_; }
  // The most that a leader's clients times its node's ranks come to.
  int most_addend_rows() const { return most_addend_rows_; }

 private:
  void AssignClients(const Node& node);

  std::vector<Node> nodes_;
  std::vector<Place> places_;
  std::vector<int> owners_;
  std::vector<std::vector<int>> first_turns_;
  int largest_node_ = 0;
  int most_clients_ = 0;
  int most_addend_rows_ = 0;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_RAILS_H_
