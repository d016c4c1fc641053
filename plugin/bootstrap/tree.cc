#include "plugin/bootstrap/tree.h"

#include <algorithm>

namespace truesum {
namespace {

// The ranks from `first` up to `end`, of which the first is the root.
struct Subtree {
  int first;
  int end;

  int size() const { return end - first; }
  Subtree Child(int side) const {
    const int middle = first + 1 + size() / 2;
    return side == 0 ? Subtree{first + 1, middle} : Subtree{middle, end};
  }
};

struct Place {
  int parent = -1;
  Subtree own;
};

Place PlaceOf(int rank, int size) {
  Place place = {-1, {0, size}};
  while (place.own.first != rank)
    place = {place.own.first, place.own.Child(rank < place.own.Child(0).end ? 0 : 1)};
  return place;
}

Status Unreachable() {
  return PeerLost("some ranks lack truesum, or cannot reach each other over TCP");
}

}  // namespace

Neighbours NeighboursOf(int rank, const std::vector<Address>& addresses) {
  const Place place = PlaceOf(rank, static_cast<int>(addresses.size()));
  Neighbours neighbours = {};
  if (place.parent >= 0) neighbours[0] = addresses[place.parent];
  for (const int side : {0, 1}) {
    const Subtree child = place.own.Child(side);
    if (child.size() > 0) neighbours[1 + side] = addresses[child.first];
  }
  return neighbours;
}

Status Absent(int rank) {
  return PeerLost("rank {} lacks truesum, is in the mode off, or is out of reach", rank);
}

// A child calls its parent to make their link. The parent calls the child too, with a probe that
// closes if the child is not coming.
Status Tree::AdmitChildren(Listener& listener, std::list<Connection>* probes,
                           const Neighbours& neighbours, const KeepWaitingFor& keep_waiting) {
  const Place place = PlaceOf(rank_, size_);
  std::vector<Subtree> awaited;
  for (const int side : {0, 1}) {
    if (place.own.Child(side).size() == 0) continue;
    awaited.push_back(place.own.Child(side));
    probes->push_back(Connection::To(neighbours[1 + side], token_));
    probes->back().Send({Frame::Kind::kLink, rank_, size_});
  }
  while (!awaited.empty()) {
    if (std::optional<Client> client = listener.Admit()) {
      const Frame& frame = client->frame;
      if (frame.kind != Frame::Kind::kLink || frame.size != size_) continue;
      const auto child = std::find_if(awaited.begin(), awaited.end(),
                                      [&](const Subtree& one) { return one.first == frame.rank; });
      if (child != awaited.end()) {
        links_.push_back({child->first, child->size(), std::move(client->connection)});
        awaited.erase(child);
      } else if (frame.rank == place.parent) {
        probes->push_back(std::move(client->connection));
      }
      continue;
    }
    std::vector<pollfd> requests = listener.poll_requests();
    for (Connection& probe : *probes) {
      if (probe.Receive() || probe.closed()) return Unreachable();
      requests.push_back(probe.poll_request());
    }
    if (Poll()) return Unreachable();
    for (const Link& link : links_) requests.push_back(link.connection.poll_request());
    TRUESUM_TRY(keep_waiting(fmt::format("rank {}", awaited[0].first)));
    AwaitAny(std::move(requests));
  }
  return {};
}

Status Tree::Connect(Listener listener, const Address& own, const Neighbours& neighbours,
                     const KeepWaitingFor& keep_waiting) {
  if (const int parent = PlaceOf(rank_, size_).parent; parent >= 0) {
    links_.push_back({parent, size_, Connection::To(neighbours[0], token_)});
    links_[0].connection.Send({Frame::Kind::kLink, rank_, size_});
  }
  // The listener and the probes stay open until the allgather shows that all ranks are linked.
  std::list<Connection> probes;
  TRUESUM_TRY(AdmitChildren(listener, &probes, neighbours, keep_waiting));
  std::sort(links_.begin(), links_.end(), [](auto& a, auto& b) { return a.rank < b.rank; });
  addresses_.resize(size_);
  const Status status = Allgather(0, &own, addresses_.data(), sizeof own, keep_waiting);
  return status.code == TRUESUM_PEER_LOST ? Unreachable() : status;
}

void Tree::Spread(const Frame& frame, const Link* from) {
  if (frame.kind == Frame::Kind::kSummons) {
    if (frame.tag <= summoned_) return;
    summoned_ = frame.tag;
  } else {
    if (departure_) return;
    departure_ = {frame.rank, frame.kind == Frame::Kind::kGaveUp, frame.body};
  }
  for (Link& link : links_) {
    if (&link != from) link.connection.Send(frame);
  }
}

void Tree::Read(Link& link) {
  constexpr size_t kMostWaitingBytes = size_t{64} << 20;
  while (!link.broken) {
    std::optional<Frame> frame = link.connection.Receive();
    if (!frame) break;
    const bool news = frame->kind == Frame::Kind::kLost || frame->kind == Frame::Kind::kGaveUp ||
                      frame->kind == Frame::Kind::kSummons;
    if (frame->size == size_ && news) {
      Spread(*frame, &link);
    } else if (frame->size == size_ && frame->kind == Frame::Kind::kGathered &&
               link.gathered_bytes < kMostWaitingBytes) {
      link.gathered_bytes += sizeof(Frame) + frame->body.size();
      link.gathered.push_back(std::move(*frame));
    } else {
      link.broken = true;
    }
  }
  if (link.closed()) Spread({Frame::Kind::kLost, link.rank, size_}, &link);
}

std::optional<Departure> Tree::Poll() {
  const std::lock_guard lock(mutex_);
  for (Link& link : links_) Read(link);
  return departure_;
}

void Tree::GiveUp(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  Spread({Frame::Kind::kGaveUp, rank_, size_, reason.substr(0, kLongestReason)}, nullptr);
}

void Tree::Summon(uint64_t meeting) {
  const std::lock_guard lock(mutex_);
  Spread({Frame::Kind::kSummons, rank_, size_, {}, meeting}, nullptr);
}

Status Tree::Await(const std::function<bool()>& done, const std::string& whom,
                   const KeepWaitingFor& keep_waiting) {
  for (;;) {
    std::vector<pollfd> requests;
    {
      const std::lock_guard lock(mutex_);
      for (Link& link : links_) Read(link);
      if (done()) return {};
      for (const Link& link : links_) {
        if (!link.closed()) requests.push_back(link.connection.poll_request());
      }
    }
    TRUESUM_TRY(keep_waiting(whom));
    AwaitAny(std::move(requests));
  }
}

Status Tree::Take(Link& link, uint64_t tag, size_t bytes_per_rank,
                  const KeepWaitingFor& keep_waiting, std::string* bytes) {
  Status status;
  const auto take = [&] {
    const auto frame = std::find_if(link.gathered.begin(), link.gathered.end(),
                                    [&](const Frame& one) { return one.tag == tag; });
    if (frame != link.gathered.end()) {
      *bytes = std::move(frame->body);
      link.gathered_bytes -= sizeof(Frame) + bytes->size();
      link.gathered.erase(frame);
      if (bytes->size() == link.ranks_behind * bytes_per_rank) return true;
      status = Mismatch("ranks {} and {} are at different steps of set-up", rank_, link.rank);
    } else if (link.closed()) {
      status = departure_.value_or(Departure{link.rank, false, ""}).AsFailure();
    } else {
      return false;
    }
    // No allgather can end any more, and the neighbours may be waiting for this rank's part.
    for (Link& other : links_) other.connection.HangUp();
    return true;
  };
  const int last = link.rank + link.ranks_behind - 1;
  std::string whom = "the other ranks";
  if (link.rank > rank_) {
    whom = last == link.rank ? fmt::format("rank {}", last)
                             : fmt::format("one of ranks {} to {}", link.rank, last);
  }
  TRUESUM_TRY(Await(take, whom, keep_waiting));
  return status;
}

void Tree::Post(Link& link, uint64_t tag, const std::string& bytes) {
  const std::lock_guard lock(mutex_);
  link.connection.Send({Frame::Kind::kGathered, rank_, size_, bytes, tag});
}

Status Tree::Allgather(uint64_t tag, const void* mine, void* all, size_t bytes_per_rank,
                       const KeepWaitingFor& keep_waiting) {
  const auto children = links_.begin() + (rank_ == 0 ? 0 : 1);
  std::string bytes(static_cast<const char*>(mine), bytes_per_rank);
  for (auto child = children; child != links_.end(); ++child) {
    std::string theirs;
    TRUESUM_TRY(Take(*child, tag, bytes_per_rank, keep_waiting, &theirs));
    bytes += theirs;
  }
  if (rank_ != 0) {
    Post(links_[0], tag, bytes);
    TRUESUM_TRY(Take(links_[0], tag, bytes_per_rank, keep_waiting, &bytes));
  }
  for (auto child = children; child != links_.end(); ++child) Post(*child, tag, bytes);
  bytes.copy(static_cast<char*>(all), bytes.size());
  const auto sent = [](const Link& link) { return link.closed() || link.connection.flushed(); };
  return Await([&] { return std::all_of(links_.begin(), links_.end(), sent); }, "the other ranks",
               keep_waiting);
}

}  // namespace truesum
