#include "plugin/team/socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace truesum {
namespace {

constexpr size_t kLongestMessage = 1024;

// Calls bind or connect.
template <class Action>
int AtAddress(Action action, const SocketDescriptor& socket, const std::string& name) {
  const AbstractAddress address(name);
  return action(socket.number(), address.get(), address.bytes());
}

bool SameUser(const SocketDescriptor& socket) {
  ucred peer = {};
  socklen_t bytes = sizeof peer;
  return getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) == 0 &&
         peer.uid == geteuid();
}

// A tag and some bytes, with room for one descriptor.
struct Packet {
  Packet(char* tag, const void* bytes, size_t size)
      : parts{{tag, 1}, {const_cast<void*>(bytes), size}} {}

  iovec parts[2];
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {nullptr, 0, parts, 2, control, sizeof control, 0};
};

}  // namespace

Status Socket::Listen(const std::string& address) {
  TRUESUM_TRY(descriptor_.Create(AF_UNIX, SOCK_SEQPACKET));
  if (AtAddress(bind, descriptor_, address) == 0 && listen(descriptor_.number(), SOMAXCONN) == 0)
    return {};
  Status status = SystemError("listening on a Unix socket");
  *this = Socket();
  return status;
}

Status Socket::Connect(const std::string& address) {
  TRUESUM_TRY(descriptor_.Create(AF_UNIX, SOCK_SEQPACKET));
  if (AtAddress(connect, descriptor_, address) != 0 || !SameUser(descriptor_)) *this = Socket();
  return {};
}

Status Socket::Accept(const Socket& listener) {
  TRUESUM_TRY(descriptor_.Accept(listener.descriptor_));
  if (valid() && !SameUser(descriptor_)) *this = Socket();
  return {};
}

Status Socket::Send(char tag, const void* bytes, size_t size, int file) const {
  if (size > kLongestMessage) return {TRUESUM_SYSTEM_ERROR, "a message to a peer is too long"};
  Packet packet(&tag, bytes, size);
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  *rights = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), &file, sizeof file);
  if (file < 0) packet.header.msg_controllen = 0;
  const bool sent = sendmsg(descriptor_.number(), &packet.header, MSG_NOSIGNAL) >= 0;
  return sent || errno == EPIPE || errno == ECONNRESET ? Status{}
                                                       : SystemError("sending to a peer");
}

std::optional<Message> Socket::Receive(bool* closed) const {
  char tag = 0;
  char bytes[kLongestMessage] = {};
  Packet packet(&tag, bytes, sizeof bytes);
  ssize_t size = 0;
  // A peer that closes with unread messages resets the connection, but its own are still there.
  do {
    size = recvmsg(descriptor_.number(), &packet.header, MSG_CMSG_CLOEXEC);
  } while (size < 0 && (errno == ECONNRESET || errno == EINTR));
  if (size <= 0) {
    *closed = size == 0 || errno != EAGAIN;
    return std::nullopt;
  }
  int file = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header))
    memcpy(&file, CMSG_DATA(rights), sizeof file);
  return Message{tag, std::string(bytes, size - 1), Descriptor(file)};
}

bool Socket::HungUp() const {
  pollfd request = {descriptor_.number(), POLLRDHUP, 0};
  return poll(&request, 1, 0) > 0;
}

void Socket::AwaitInput() const {
  pollfd request = {descriptor_.number(), POLLIN, 0};
  poll(&request, 1, 10);
}

}  // namespace truesum
