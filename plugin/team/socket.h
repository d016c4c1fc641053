// One Unix socket that carries whole messages, each with an optional file descriptor. Addresses are
// abstract, so a crash leaves nothing behind, and only processes of the same user are accepted.

#ifndef TRUESUM_PLUGIN_TEAM_SOCKET_H_
#define TRUESUM_PLUGIN_TEAM_SOCKET_H_

#include <optional>
#include <string>

#include "plugin/base/descriptor.h"
#include "plugin/base/socket_descriptor.h"
#include "plugin/base/status.h"

namespace truesum {

struct Message {
  char tag;
  std::string bytes;
  Descriptor file =
      Descriptor();  // Invalid if none was sent, or if this process had no room for it.
};

// No method waits.
class Socket {
 public:
  bool valid() const { return descriptor_.valid(); }

  Status Listen(const std::string& address);
  // These two leave this socket invalid if there is nobody at the other end.
  Status Connect(const std::string& address);
  Status Accept(const Socket& listener);

  // A message to a peer that has gone is dropped without an error.
  Status Send(char tag, const void* bytes, size_t size, int file = -1) const;
  // Gives the next message if one has arrived. Sets `*closed` if none ever will.
  std::optional<Message> Receive(bool* closed) const;
  bool HungUp() const;

  // Sleeps until there is something to receive or accept, or for a few milliseconds at most.
  void AwaitInput() const;

 private:
  SocketDescriptor descriptor_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_SOCKET_H_
