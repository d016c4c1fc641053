#include "tests/fake_nccl/transport.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace fake_nccl {
namespace {

constexpr int kAbortCheckMilliseconds = 10;

struct Header {
  uint64_t bytes;
  uint64_t channel;
};

int Checked(ssize_t result, const char* what) {
  if (result < 0) throw Failure(ncclSystemError, std::string(what) + ": " + std::strerror(errno));
  return static_cast<int>(result);
}

class Endpoint {
 public:
  Endpoint(const std::string& id, int rank)
      : socket_(Checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {
    address_.sun_family = AF_UNIX;
    const std::string name = "fake-nccl/" + id + "/" + std::to_string(rank);
    name.copy(address_.sun_path + 1, sizeof(address_.sun_path) - 1);
  }
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() {
    if (socket_ >= 0) close(socket_);
  }

  void Listen(int backlog) {
    Checked(bind(socket_, Address(), sizeof(address_)), "bind");
    Checked(listen(socket_, backlog), "listen");
  }
  // Gives -1 if nobody calls soon.
  int Accept() {
    pollfd entry{socket_, POLLIN, 0};
    if (poll(&entry, 1, kAbortCheckMilliseconds) <= 0) return -1;
    return Checked(accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC), "accept");
  }
  // Gives -1 if nobody listens yet.
  int Dial() {
    return connect(socket_, Address(), sizeof(address_)) == 0 ? std::exchange(socket_, -1) : -1;
  }

 private:
  const sockaddr* Address() const { return reinterpret_cast<const sockaddr*>(&address_); }

  int socket_;
  sockaddr_un address_{};
};

}  // namespace

Transport::~Transport() {
  for (const Link& link : links_) {
    if (link.socket >= 0) close(link.socket);
  }
}

void Transport::Connect(const std::string& id, int rank, int size) {
  rank_ = rank;
  links_.resize(size);
  {
    Endpoint listener(id, rank);
    listener.Listen(size);
    for (int peer = 0; peer < rank; ++peer) {
      while ((links_[peer].socket = Endpoint(id, peer).Dial()) < 0) {
        ThrowIfAborted();
        usleep(300);
      }
      Checked(send(links_[peer].socket, &rank, sizeof(rank), MSG_NOSIGNAL), "send");
    }
    for (int missing = size - 1 - rank; missing > 0;) {
      ThrowIfAborted();
      const int caller = listener.Accept();
      if (caller < 0) continue;
      int peer = 0;
      Checked(recv(caller, &peer, sizeof(peer), MSG_WAITALL), "recv");
      links_.at(peer).socket = caller;
      --missing;
    }
  }
  AllGather(kBootstrap, "");
}

void Transport::Post(int peer, Channel channel, std::string_view message) {
  if (links_.empty()) throw Failure(ncclInvalidUsage, "this communicator has no peers");
  Link& link = links_[peer];
  if (peer == rank_) {
    link.messages[channel].emplace_back(message);
    return;
  }
  const Header header{message.size(), channel};
  link.outgoing.append(reinterpret_cast<const char*>(&header), sizeof(header)).append(message);
  Write(link);
}

bool Transport::Has(int peer, Channel channel) const {
  return !links_.at(peer).messages[channel].empty();
}

std::string Transport::Take(int peer, Channel channel) {
  while (!Has(peer, channel)) Progress(peer);
  std::deque<std::string>& queue = links_[peer].messages[channel];
  std::string message = std::move(queue.front());
  queue.pop_front();
  return message;
}

void Transport::Flush() {
  for (size_t peer = 0; peer < links_.size(); ++peer) {
    while (!links_[peer].outgoing.empty()) Progress(static_cast<int>(peer));
  }
}

void Transport::Progress(int awaited) {
  ThrowIfAborted();
  if (links_[awaited].closed && std::getenv("FAKE_NCCL_SILENT") == nullptr)
    throw Failure(ncclRemoteError, "a remote process exited");
  std::vector<pollfd> entries;
  entries.reserve(links_.size());
  for (const Link& link : links_) {
    const auto events = static_cast<int16_t>(link.outgoing.empty() ? POLLIN : POLLIN | POLLOUT);
    entries.push_back({link.closed ? -1 : link.socket, events, 0});
  }
  poll(entries.data(), entries.size(), kAbortCheckMilliseconds);
  for (size_t peer = 0; peer < links_.size(); ++peer) {
    if ((entries[peer].revents & POLLOUT) != 0) Write(links_[peer]);
    if ((entries[peer].revents & ~POLLOUT) != 0) Read(links_[peer]);
  }
}

std::vector<std::string> Transport::AllGather(Channel channel, std::string_view mine) {
  std::vector<std::string> all(links_.size());
  const int size = static_cast<int>(links_.size());
  for (int peer = 0; peer < size; ++peer) Post(peer, channel, mine);
  for (int peer = 0; peer < size; ++peer) all[peer] = Take(peer, channel);
  Flush();
  return all;
}

void Transport::Read(Link& link) {
  char block[1 << 16];
  const ssize_t bytes = recv(link.socket, block, sizeof(block), MSG_DONTWAIT);
  if (bytes <= 0) {
    link.closed = bytes == 0 || (errno != EAGAIN && errno != EINTR);
    return;
  }
  link.incoming.append(block, bytes);
  Header header{};
  while (link.incoming.size() >= sizeof(header)) {
    std::memcpy(&header, link.incoming.data(), sizeof(header));
    if (link.incoming.size() < sizeof(header) + header.bytes) break;
    link.messages[header.channel].push_back(link.incoming.substr(sizeof(header), header.bytes));
    link.incoming.erase(0, sizeof(header) + header.bytes);
  }
}

void Transport::Write(Link& link) {
  const ssize_t bytes = send(link.socket, link.outgoing.data() + link.written,
                             link.outgoing.size() - link.written, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (bytes > 0) link.written += bytes;
  if (link.written == link.outgoing.size()) {
    link.outgoing.clear();
    link.written = 0;
  }
}

void Transport::ThrowIfAborted() const {
  if (aborted_) throw Aborted();
}

}  // namespace fake_nccl
