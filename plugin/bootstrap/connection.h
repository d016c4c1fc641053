// A TCP connection that carries frames. No method waits, except AwaitAny.
//
// The kernels at both ends probe it, so it closes within 20 s if the other host is gone. A process
// that is only slow or stopped keeps it open.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_CONNECTION_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_CONNECTION_H_

#include <poll.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "plugin/base/socket_descriptor.h"
#include "plugin/bootstrap/frame.h"

namespace truesum {

class Connection {
 public:
  Connection(SocketDescriptor socket, const Token& token);
  // Starts to connect. Any failure shows as the connection's closing.
  static Connection To(const Address& address, const Token& token);

  // Queues a frame, which leaves during this call and later calls of Receive.
  void Send(const Frame& frame);
  bool flushed() const { return outgoing_.empty(); }
  // Gives the next frame if it has arrived. Rubbish closes the connection.
  std::optional<Frame> Receive();
  // Makes the other end find the connection closed.
  void HangUp();

  bool closed() const { return closed_; }
  bool refused() const { return refused_; }  // Nobody was listening.
  bool reached() const { return reached_; }  // The other host has accepted it.
  pollfd poll_request() const;

 private:
  void Flush();

  SocketDescriptor socket_;
  Token token_;
  FrameReader reader_;
  std::string outgoing_;
  bool closed_ = false;
  bool refused_ = false;
  bool reached_ = false;
};

// Sleeps until one of the requests is met, or for so long at most.
void AwaitAny(std::vector<pollfd> requests,
              std::chrono::microseconds limit = std::chrono::milliseconds(10));

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_CONNECTION_H_
