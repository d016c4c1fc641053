// The descriptor of a socket between ranks. A forked child loses all of these, since a worker that
// kept them open would make its dead parent seem alive.

#ifndef TRUESUM_PLUGIN_BASE_SOCKET_DESCRIPTOR_H_
#define TRUESUM_PLUGIN_BASE_SOCKET_DESCRIPTOR_H_

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "plugin/base/status.h"

namespace truesum {

// The address of a Unix socket that has a name and no file.
class AbstractAddress {
 public:
  explicit AbstractAddress(const std::string& name)
      : length_(name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1)) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t bytes() const { return offsetof(sockaddr_un, sun_path) + 1 + length_; }

 private:
  sockaddr_un address_ = {AF_UNIX, {}};
  size_t length_;
};

class SocketDescriptor {
 public:
  SocketDescriptor() = default;
  SocketDescriptor(SocketDescriptor&& other) noexcept { *this = std::move(other); }
  SocketDescriptor& operator=(SocketDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(forks_, other.forks_);
    return *this;
  }
  ~SocketDescriptor();

  // Both give a socket that never blocks. Accept leaves this one invalid if nobody is calling.
  Status Create(int family, int type);
  Status Accept(const SocketDescriptor& listener);

  int number() const { return number_; }
  bool valid() const { return number_ >= 0; }

 private:
  Status Adopt(const std::function<int()>& open);

  int number_ = -1;
  int forks_ = 0;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_SOCKET_DESCRIPTOR_H_
