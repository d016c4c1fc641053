// The bootstrap of a team on one node: a Unix socket between every two ranks. The sockets carry the
// steps of set-up and the descriptors of shared memory. They then stay open, because their closing
// tells that a rank is gone, in whatever way it went.

#ifndef TRUESUM_PLUGIN_TEAM_UNIX_BOOTSTRAP_H_
#define TRUESUM_PLUGIN_TEAM_UNIX_BOOTSTRAP_H_

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/bootstrap/departure.h"
#include "plugin/bootstrap/store.h"
#include "plugin/team/failure.h"
#include "plugin/team/membership.h"
#include "plugin/team/socket.h"

namespace truesum {

class UnixBootstrap {
 public:
  // Each channel keeps its own order, so one thread can use each at the same time.
  enum class Channel : uint8_t { kSetUp, kChildren };

  // When the team fails, the bootstrap tells the peers why.
  UnixBootstrap(const Settings& settings, Failure& failure);
  ~UnixBootstrap() { failure_.Unlisten(this); }
  UnixBootstrap(const UnixBootstrap&) = delete;
  UnixBootstrap& operator=(const UnixBootstrap&) = delete;

  // The ranks of a team listen under one `key`, each in a `slot` of its own. A slot need not be the
  // rank's number, which may not be known yet.
  Status Listen(uint64_t key, int slot);
  void StopListening() { listener_ = Socket(); }

  // Collective, once every rank has listened or failed to. It looks for the peers in the first
  // `slots` slots. If one of them is missing or drops out, every rank gets an `obstacle`.
  Status Connect(int rank, int size, int slots, Status* obstacle);
  bool connected() const { return size_ > 0; }

  // Sends a message to every peer, and then takes one message from each.
  Status Gather(Channel channel, const void* mine, size_t size, int file,
                const KeepWaitingFor& keep_waiting, std::vector<Message>* by_rank);

  // A Gather of plain bytes. With the defaults, it is a step of set-up.
  Allgather AsAllgather(Channel channel = Channel::kSetUp, KeepWaitingFor keep_waiting = nullptr);
  Status Agree(const Status& mine, Status* outcome) {
    return truesum::Agree(mine, size_, AsAllgather(), outcome);
  }

  // It never waits, and is safe from any thread.
  std::optional<Departure> DepartureOf(int peer);

 private:
  struct Peer {
    Socket socket;
    std::deque<Message> inboxes[2];  // By channel.
    std::optional<Departure> departure;
    bool closed = false;
  };

  Status FindPeers(int rank, int size, int slots, std::vector<Socket>* spare);
  void Collect(int rank);

  const Settings& settings_;
  Failure& failure_;
  std::string address_;  // Without the slot.
  int slot_ = 0;
  Socket listener_;
  int rank_ = 0;
  int size_ = 0;
  std::mutex mutex_;        // Guards the peers.
  std::deque<Peer> peers_;  // By rank.
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_UNIX_BOOTSTRAP_H_
