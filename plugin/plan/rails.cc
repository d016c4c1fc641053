#include "plugin/plan/rails.h"

#include <algorithm>

namespace truesum {

Rails::Rails(std::vector<Node> nodes) : nodes_(std::move(nodes)) {
  for (const Node& node : nodes_) owners_.insert(owners_.end(), node.begin(), node.end());
  places_.resize(owners_.size());
  for (int node = 0; node < static_cast<int>(nodes_.size()); ++node) {
    int position = 0;
    for (const int rank : nodes_[node]) places_[rank] = {node, position++, 0};
    largest_node_ = std::max(largest_node_, position);
  }
  // Each node's ranks are spread evenly among the turns.
  const auto middle = [&](int rank) {
    const Place& place = places_[rank];
    return (place.position + 0.5) / static_cast<double>(nodes_[place.node].size());
  };
  std::stable_sort(owners_.begin(), owners_.end(),
                   [&](int a, int b) { return middle(a) < middle(b); });
  int turn = 0;
  for (const int rank : owners_) places_[rank].turn = turn++;
  for (const Node& node : nodes_) AssignClients(node);
}

// The leaders get equal shares, as far as each then keeps its own turn.
void Rails::AssignClients(const Node& node) {
  const auto ranks = static_cast<int>(owners_.size());
  const auto members = static_cast<int>(node.size());
  std::vector<int>& firsts = first_turns_.emplace_back(1, 0);
  for (int next = 1; next <= members; ++next) {
    const int end = next == members
                        ? ranks
                        : std::clamp(next * ranks / members, places_[node[next - 1]].turn + 1,
                                     places_[node[next]].turn);
    most_clients_ = std::max(most_clients_, end - firsts.back());
    most_addend_rows_ = std::max(most_addend_rows_, (end - firsts.back()) * members);
    firsts.push_back(end);
  }
}

Rails Rails::Flat(int ranks) {
  std::vector<Node> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank].push_back(rank);
  return Rails(std::move(nodes));
}

int Rails::LeaderOf(int owner, int node) const {
  const std::vector<int>& firsts = first_turns_[node];
  const auto next = std::upper_bound(firsts.begin(), firsts.end(), places_[owner].turn);
  return nodes_[node][next - firsts.begin() - 1];
}

std::vector<int> Rails::ClientsOf(int rank) const {
  const Place& place = places_[rank];
  const std::vector<int>& firsts = first_turns_[place.node];
  return {owners_.begin() + firsts[place.position], owners_.begin() + firsts[place.position + 1]};
}

std::vector<int> Rails::CommRanksOf(int rank) const {
  const bool alike = nodes_.size() * largest_node_ == owners_.size();
  std::vector<int> ranks = alike ? ClientsOf(rank) : owners_;
  std::sort(ranks.begin(), ranks.end());
  return ranks;
}

}  // namespace truesum
