#include "plugin/base/socket_descriptor.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

#include "plugin/base/process.h"

namespace truesum {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

std::mutex open_mutex;

std::set<int>& OpenSockets() {
  static auto* sockets = [] {
    pthread_atfork([] { open_mutex.lock(); }, [] { open_mutex.unlock(); },
                   [] {
                     for (const int number : std::exchange(OpenSockets(), {})) close(number);
                     open_mutex.unlock();
                   });
    return new std::set<int>;
  }();
  return *sockets;
}

}  // namespace

SocketDescriptor::~SocketDescriptor() {
  if (!valid() || forks_ != ForkCount()) return;
  const std::lock_guard lock(open_mutex);
  OpenSockets().erase(number_);
  close(number_);
}

Status SocketDescriptor::Adopt(const std::function<int()>& open) {
  *this = SocketDescriptor();
  forks_ = ForkCount();
  std::set<int>& sockets = OpenSockets();
  const std::lock_guard lock(open_mutex);
  number_ = open();
  if (!valid())
    return errno == EAGAIN ? Status{} : SystemError("opening a file descriptor for a socket");
  sockets.insert(number_);
  return {};
}

Status SocketDescriptor::Create(int family, int type) {
  return Adopt([=] { return socket(family, type | kSocketFlags, 0); });
}

Status SocketDescriptor::Accept(const SocketDescriptor& listener) {
  return Adopt([&] { return accept4(listener.number_, nullptr, nullptr, kSocketFlags); });
}

}  // namespace truesum
