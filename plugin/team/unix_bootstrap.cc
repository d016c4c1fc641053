#include "plugin/team/unix_bootstrap.h"

#include <map>

namespace truesum {
namespace {

// The tags of other messages are their channels.
constexpr char kHello = 'h';
constexpr char kFarewell = 'f';

struct Hello {
  int rank;
  int slot;
};

Status OutOfReach() { return PeerLost("some ranks cannot be reached by Unix socket"); }

}  // namespace

UnixBootstrap::UnixBootstrap(const Settings& settings, Failure& failure)
    : settings_(settings), failure_(failure) {
  failure.Listen(this, [this](const Status& cause) {
    const PackedStatus packed = PackedStatus::Of(cause);
    const std::lock_guard lock(mutex_);
    for (const Peer& peer : peers_) {
      if (peer.socket.valid())
        static_cast<void>(peer.socket.Send(kFarewell, &packed, sizeof packed));
    }
  });
}

Status UnixBootstrap::Listen(uint64_t key, int slot) {
  uint64_t node = 0;
  TRUESUM_TRY(IdentifyNode(settings_, &node));
  address_ = fmt::format("truesum-{:016x}-", Mix(key, node));
  slot_ = slot;
  StopListening();
  return listener_.Listen(address_ + std::to_string(slot));
}

// Every rank calls every other, which shows at once whether all are there. Of the two connections
// between a pair, the one that the higher slot made is kept, and the other goes to `spare`.
Status UnixBootstrap::FindPeers(int rank, int size, int slots, std::vector<Socket>* spare) {
  std::map<int, Socket> called;  // By slot.
  const Hello own = {rank, slot_};
  const auto others = static_cast<size_t>(size - 1);
  for (int slot = 0; slot < slots && called.size() < others && listener_.valid(); ++slot) {
    Socket socket;
    if (slot != slot_) TRUESUM_TRY(socket.Connect(address_ + std::to_string(slot)));
    if (!socket.valid()) continue;
    TRUESUM_TRY(socket.Send(kHello, &own, sizeof own));
    called[slot] = std::move(socket);
  }
  if (called.size() < others) return OutOfReach();

  std::deque<Peer> peers(size);
  const KeepWaitingFor wait = SetUpTimeout(settings_, failure_, rank);
  for (Socket caller; !called.empty();) {
    if (!caller.valid()) TRUESUM_TRY(caller.Accept(listener_));
    bool closed = false;
    const std::optional<Message> message = caller.valid() ? caller.Receive(&closed) : std::nullopt;
    if (!message) {
      for (const auto& peer : called) closed = closed || peer.second.HungUp();
      if (closed) return OutOfReach();
      TRUESUM_TRY(wait("the other ranks of this node"));
      (caller.valid() ? caller : listener_).AwaitInput();
      continue;
    }
    Hello hello = {-1, -1};
    message->bytes.copy(reinterpret_cast<char*>(&hello), sizeof hello);
    auto node = called.extract(hello.slot);
    if (node.empty() || hello.rank < 0 || hello.rank >= size) return OutOfReach();
    if (hello.slot > slot_) std::swap(caller, node.mapped());
    peers[hello.rank].socket = std::move(node.mapped());
    spare->push_back(std::exchange(caller, Socket()));
  }
  const std::lock_guard lock(mutex_);
  peers_.swap(peers);
  return {};
}

Status UnixBootstrap::Connect(int rank, int size, int slots, Status* obstacle) {
  rank_ = rank;
  // A peer takes any closed socket for a rank that has dropped out, until it has found all ranks.
  // So the spare ones stay open until all have passed a barrier.
  std::vector<Socket> spare;
  Status status = Catching([&]() -> Status {
    TRUESUM_TRY(FindPeers(rank, size, slots, &spare));
    std::vector<Message> all;
    return Gather(Channel::kSetUp, "", 0, -1, nullptr, &all);
  });
  StopListening();
  *obstacle = status;
  if (status.ok()) {
    size_ = size;
    return {};
  }
  const std::lock_guard lock(mutex_);
  peers_.clear();
  return status.code == TRUESUM_TIMED_OUT ? status : failure_.Get();
}

void UnixBootstrap::Collect(int rank) {
  Peer& peer = peers_[rank];
  while (std::optional<Message> message = peer.socket.Receive(&peer.closed)) {
    if (message->tag == kFarewell) {
      PackedStatus cause = {};
      message->bytes.copy(reinterpret_cast<char*>(&cause), sizeof cause - 1);
      const Status why = cause.ToStatus();
      peer.departure = {rank, !why.ok(), why.message, why.code == TRUESUM_PEER_LOST,
                        why.code == TRUESUM_TIMED_OUT || why.code == TRUESUM_ABORTED};
    } else {
      peer.inboxes[message->tag & 1].push_back(std::move(*message));
    }
  }
  if (peer.closed && !peer.departure) peer.departure = {rank, false, ""};
}

Status UnixBootstrap::Gather(Channel channel, const void* mine, size_t size, int file,
                             const KeepWaitingFor& keep_waiting, std::vector<Message>* by_rank) {
  for (const Peer& peer : peers_) {
    if (peer.socket.valid())
      TRUESUM_TRY(peer.socket.Send(static_cast<char>(channel), mine, size, file));
  }
  const KeepWaitingFor wait =
      keep_waiting ? keep_waiting : SetUpTimeout(settings_, failure_, rank_);
  for (int rank = 0; rank < static_cast<int>(peers_.size()); ++rank) {
    if (rank == rank_) {
      by_rank->push_back({0, std::string(static_cast<const char*>(mine), size)});
      continue;
    }
    Peer& peer = peers_[rank];
    std::deque<Message>& inbox = peer.inboxes[static_cast<int>(channel)];
    std::unique_lock lock(mutex_);
    for (Collect(rank); inbox.empty(); Collect(rank)) {
      // A team that has been revoked may still have children.
      if (peer.departure && (peer.closed || channel != Channel::kChildren))
        return peer.departure->AsFailure("during set-up");
      lock.unlock();
      TRUESUM_TRY(wait(fmt::format("rank {}", rank)));
      peer.socket.AwaitInput();
      lock.lock();
    }
    by_rank->push_back(std::move(inbox.front()));
    inbox.pop_front();
    by_rank->back().bytes.resize(size);  // Another version of truesum may send more or less.
  }
  return {};
}

Allgather UnixBootstrap::AsAllgather(Channel channel, KeepWaitingFor keep_waiting) {
  return [this, channel, keep_waiting = std::move(keep_waiting)](const void* mine, void* all,
                                                                 size_t size) -> Status {
    std::vector<Message> messages;
    TRUESUM_TRY(Gather(channel, mine, size, -1, keep_waiting, &messages));
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      messages[rank].bytes.copy(static_cast<char*>(all) + rank * size, size);
    }
    return {};
  };
}

std::optional<Departure> UnixBootstrap::DepartureOf(int peer) {
  const std::lock_guard lock(mutex_);
  Collect(peer);
  return peers_[peer].departure;
}

}  // namespace truesum
