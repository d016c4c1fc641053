#include "plugin/bootstrap/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace truesum {

Connection::Connection(SocketDescriptor socket, const Token& token)
    : socket_(std::move(socket)), token_(token), reader_(token), closed_(!socket_.valid()) {
  const auto set = [this](int level, int option, int value) {
    setsockopt(socket_.number(), level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 5);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 3);
  set(IPPROTO_TCP, TCP_KEEPCNT, 5);
  // There are no probes while connecting, or while data is unanswered.
  set(IPPROTO_TCP, TCP_SYNCNT, 3);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
}

Connection Connection::To(const Address& address, const Token& token) {
  SocketDescriptor socket;
  if (address.valid()) static_cast<void>(socket.Create(address.family, SOCK_STREAM));
  Connection connection(std::move(socket), token);
  if (connection.closed_) return connection;
  const sockaddr_storage to = address.ToSockaddr();
  const int number = connection.socket_.number();
  if (connect(number, reinterpret_cast<const sockaddr*>(&to), sizeof to) != 0) {
    connection.closed_ = errno != EINPROGRESS;
    connection.refused_ = errno == ECONNREFUSED;
  }
  return connection;
}

void Connection::Send(const Frame& frame) {
  outgoing_ += frame.Encode(token_);
  Flush();
}

// After an error the frames that have arrived can still be read, so Receive finds the end itself.
void Connection::Flush() {
  if (closed_) outgoing_.clear();
  if (outgoing_.empty()) return;
  const ssize_t sent = send(socket_.number(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    reached_ = true;
    outgoing_.erase(0, sent);
  } else if (errno != EAGAIN && errno != EINTR) {
    refused_ = errno == ECONNREFUSED;
    outgoing_.clear();
  }
}

std::optional<Frame> Connection::Receive() {
  Flush();
  while (!closed_) {
    char bytes[16 << 10];
    const ssize_t size = recv(socket_.number(), bytes, std::min(sizeof bytes, reader_.wanted()), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) break;
    refused_ = refused_ || (size < 0 && errno == ECONNREFUSED);
    if (size > 0) {
      if (std::optional<Frame> frame = reader_.Feed({bytes, static_cast<size_t>(size)}))
        return frame;
    }
    closed_ = size <= 0 || reader_.wanted() == 0;
  }
  return std::nullopt;
}

void Connection::HangUp() { shutdown(socket_.number(), SHUT_WR); }

pollfd Connection::poll_request() const {
  const auto events = static_cast<int16_t>(flushed() ? POLLIN : POLLIN | POLLOUT);
  return {closed_ ? -1 : socket_.number(), events, 0};
}

void AwaitAny(std::vector<pollfd> requests, std::chrono::microseconds limit) {
  const timespec time = {limit.count() / 1'000'000, limit.count() % 1'000'000 * 1000};
  ppoll(requests.data(), requests.size(), &time, nullptr);
}

}  // namespace truesum
