#include "plugin/bootstrap/parcels.h"

namespace truesum {
namespace {

constexpr int kMostParcelsUnderWay = 4;

}  // namespace

Status Parcels::Listen(const Address& interface, const Token& token) {
  token_ = token;
  TRUESUM_TRY(Port::Reserve(interface, &port_));
  return listener_.Open(*port_, token);
}

void Parcels::Send(int peer, uint64_t tag, std::string body) {
  if (peer == rank_) {
    arrived_[{peer, tag}] = std::move(body);
  } else {
    outgoing_.push_back({peer, {Frame::Kind::kParcel, rank_, size_, std::move(body), tag}});
  }
}

// Returns whether the receipt has come.
bool Parcels::Advance(Outgoing& parcel) {
  if (!parcel.connection) {
    if (Clock::now() < parcel.next_try) return false;
    parcel.connection = Connection::To(addresses_[parcel.peer], token_);
    parcel.connection->Send(parcel.frame);
  }
  if (const std::optional<Frame> answer = parcel.connection->Receive())
    return answer->kind == Frame::Kind::kReceipt && answer->tag == parcel.frame.tag;
  if (!parcel.connection->closed()) return false;
  if (parcel.connection->reached()) {
    parcel.unreachable_since.reset();
  } else if (!parcel.unreachable_since) {
    parcel.unreachable_since = Clock::now();
  }
  parcel.connection.reset();
  parcel.next_try = Clock::now() + std::chrono::milliseconds(20);
  return false;
}

Status Parcels::Poll(Clock::duration patience) {
  while (std::optional<Client> client = listener_.Admit()) {
    Frame& frame = client->frame;
    if (frame.kind != Frame::Kind::kParcel || frame.size != size_) continue;
    arrived_[{frame.rank, frame.tag}] = std::move(frame.body);
    client->connection.Send({Frame::Kind::kReceipt, rank_, size_, {}, frame.tag});
  }
  if (!listener_.KeepsCallersWaiting()) {
    accepted_ = Clock::now();
  } else if (Clock::now() - accepted_ > patience) {
    return {TRUESUM_SYSTEM_ERROR, fmt::format("rank {} has no file descriptor free", rank_)};
  }

  int under_way = 0;
  for (auto next = outgoing_.begin();
       next != outgoing_.end() && under_way < kMostParcelsUnderWay;) {
    if (Advance(*next)) {
      next = outgoing_.erase(next);
      continue;
    }
    if (next->unreachable_since && Clock::now() - *next->unreachable_since > patience)
      return PeerLost("rank {} cannot reach rank {} over TCP", rank_, next->peer);
    ++next;
    ++under_way;
  }
  return {};
}

std::vector<pollfd> Parcels::poll_requests() const {
  std::vector<pollfd> requests = listener_.poll_requests();
  for (const Outgoing& parcel : outgoing_) {
    if (parcel.connection) requests.push_back(parcel.connection->poll_request());
  }
  return requests;
}

std::optional<std::string> Parcels::Take(int peer, uint64_t tag) {
  auto node = arrived_.extract({peer, tag});
  if (node.empty()) return std::nullopt;
  return std::move(node.mapped());
}

void Parcels::Drop(const std::function<bool(uint64_t tag)>& stale) {
  for (auto next = arrived_.begin(); next != arrived_.end();)
    next = stale(next->first.second) ? arrived_.erase(next) : std::next(next);
}

}  // namespace truesum
