#include "plugin/bootstrap/listener.h"

#include <utility>

namespace truesum {
namespace {

// Beyond so many callers that have said nothing, the oldest is dropped.
constexpr size_t kMostUnheard = 32;

// Several such sockets can have one address, as long as only one of them listens.
Status Bind(const Address& address, SocketDescriptor* socket) {
  if (!address.valid()) return {TRUESUM_SYSTEM_ERROR, "no network interface suits NCCL's settings"};
  TRUESUM_TRY(socket->Create(address.family, SOCK_STREAM));
  const int on = 1;
  setsockopt(socket->number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_storage at = address.ToSockaddr();
  if (bind(socket->number(), reinterpret_cast<const sockaddr*>(&at), sizeof at) == 0) return {};
  return SystemError("binding a TCP socket");
}

}  // namespace

Status Port::Reserve(Address interface, std::shared_ptr<const Port>* port) {
  auto reserved = std::make_shared<Port>();
  interface.port = 0;
  TRUESUM_TRY(Bind(interface, &reserved->socket_));
  sockaddr_storage at = {};
  socklen_t bytes = sizeof at;
  if (getsockname(reserved->socket_.number(), reinterpret_cast<sockaddr*>(&at), &bytes) != 0)
    return SystemError("getsockname");
  reserved->address_ = Address::From(&at);
  *port = std::move(reserved);
  return {};
}

Status Listener::Open(const Port& port, const Token& token) {
  constexpr int kBacklog = 2 * kMaxAddends;
  SocketDescriptor socket;
  TRUESUM_TRY(Bind(port.address(), &socket));
  if (listen(socket.number(), kBacklog) != 0) return SystemError("listening on a TCP socket");
  socket_ = std::move(socket);
  token_ = token;
  return {};
}

std::optional<Client> Listener::Admit() {
  // A flood of callers must not keep this from returning.
  size_t accepts_left = kMostUnheard;
  for (auto next = unheard_.begin(); next != unheard_.end() || accepts_left-- > 0;) {
    if (next == unheard_.end()) {
      SocketDescriptor socket;
      out_of_descriptors_ = !socket.Accept(socket_).ok();
      const bool full = out_of_descriptors_ || (socket.valid() && unheard_.size() >= kMostUnheard);
      if (full && !unheard_.empty()) unheard_.pop_front();
      if (!socket.valid()) break;
      next = unheard_.emplace(unheard_.end(), std::move(socket), token_);
    }
    if (std::optional<Frame> frame = next->Receive()) {
      Client client = {std::move(*next), std::move(*frame)};
      unheard_.erase(next);
      return client;
    }
    next = next->closed() ? unheard_.erase(next) : std::next(next);
  }
  return std::nullopt;
}

bool Listener::KeepsCallersWaiting() const {
  pollfd request = {socket_.number(), POLLIN, 0};
  return out_of_descriptors_ && poll(&request, 1, 0) > 0;
}

std::vector<pollfd> Listener::poll_requests() const {
  std::vector<pollfd> requests = {{out_of_descriptors_ ? -1 : socket_.number(), POLLIN, 0}};
  for (const Connection& connection : unheard_) requests.push_back(connection.poll_request());
  return requests;
}

}  // namespace truesum
