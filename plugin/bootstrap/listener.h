// A TCP listener that admits only callers whose first frame has the right token. It never waits for
// a caller, so one that is silent or sends rubbish delays nobody.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_LISTENER_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_LISTENER_H_

#include <list>
#include <memory>
#include <optional>

#include "plugin/bootstrap/connection.h"

namespace truesum {

// A port on one interface, which no other program gets while this lives. It refuses all callers,
// unless a Listener is open on it.
class Port {
 public:
  static Status Reserve(Address interface, std::shared_ptr<const Port>* port);
  const Address& address() const { return address_; }

 private:
  SocketDescriptor socket_;
  Address address_ = {};
};

struct Client {
  Connection connection;
  Frame frame;
};

class Listener {
 public:
  Status Open(const Port& port, const Token& token);

  // Gives the next caller whose first frame has arrived.
  std::optional<Client> Admit();
  std::vector<pollfd> poll_requests() const;
  // Whether somebody is calling, for whom the latest Admit had no descriptor.
  bool KeepsCallersWaiting() const;

 private:
  SocketDescriptor socket_;
  Token token_ = {};
  std::list<Connection> unheard_;  // The oldest comes first.
  bool out_of_descriptors_ = false;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_LISTENER_H_
