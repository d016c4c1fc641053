// Carries parcels between any two ranks over TCP. Each has a short connection of its own, and is
// sent again until a receipt comes. So a rank needs few descriptors, however many peers it has.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_PARCELS_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_PARCELS_H_

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "plugin/bootstrap/listener.h"

namespace truesum {

// No method waits. One thread at a time may use it.
class Parcels {
 public:
  using Clock = std::chrono::steady_clock;

  Parcels(int rank, int size) : rank_(rank), size_(size) {}

  Status Listen(const Address& interface, const Token& token);
  Address address() const { return port_ != nullptr ? port_->address() : Address{}; }
  void SetAddresses(std::vector<Address> by_rank) { addresses_ = std::move(by_rank); }

  // The body has at most kLongestParcel bytes. A rank may send to itself.
  void Send(int peer, uint64_t tag, std::string body);
  bool delivered() const { return outgoing_.empty(); }

  // Sends and receives what it can. It fails once a peer has been out of reach for `patience`. One
  // that is only slow or stopped is within reach.
  Status Poll(Clock::duration patience);
  std::vector<pollfd> poll_requests() const;

  std::optional<std::string> Take(int peer, uint64_t tag);
  // Drops the parcels that have come, and whose tags are `stale`.
  void Drop(const std::function<bool(uint64_t tag)>& stale);

 private:
  struct Outgoing {
    int peer;
    Frame frame;
    std::optional<Connection> connection = {};
    Clock::time_point next_try = {};
    std::optional<Clock::time_point> unreachable_since = {};
  };

  bool Advance(Outgoing& parcel);

  const int rank_;
  const int size_;
  Token token_ = {};
  std::shared_ptr<const Port> port_;
  Listener listener_;
  Clock::time_point accepted_ = Clock::now();  // When no caller was last kept waiting.
  std::vector<Address> addresses_;
  std::list<Outgoing> outgoing_;
  std::map<std::pair<int, uint64_t>, std::string> arrived_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_PARCELS_H_
