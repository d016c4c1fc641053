// The double's transport: one Unix socket for each pair of ranks. Waiting ranks sleep in poll, so
// many fit on few cores, and abstract socket names leave nothing behind.

#ifndef TRUESUM_TESTS_FAKE_NCCL_TRANSPORT_H_
#define TRUESUM_TESTS_FAKE_NCCL_TRANSPORT_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "nccl.h"

namespace fake_nccl {

struct Failure : std::runtime_error {
  Failure(ncclResult_t code, const std::string& text) : runtime_error(text), result(code) {}
  ncclResult_t result;
};

// Ends a wait whose communicator was aborted.
struct Aborted {};

// Messages keep their order within a channel. As in NCCL, collectives and sends do not share one.
enum Channel : uint8_t { kBootstrap, kCollective, kPointToPoint, kReceipt, kChannels };

// Used by one thread at a time.
class Transport {
 public:
  explicit Transport(const std::atomic<bool>& aborted) : aborted_(aborted) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  // Returns once all ranks that use this `id` have called it.
  void Connect(const std::string& id, int rank, int size);

  // Queues a message, which moves during later calls of Take and Flush.
  void Post(int peer, Channel channel, std::string_view message);
  bool Has(int peer, Channel channel) const;
  std::string Take(int peer, Channel channel);
  void Flush();

  // Moves what can be moved, or sleeps briefly. Throws if `awaited` is gone.
  void Progress(int awaited);

  std::vector<std::string> AllGather(Channel channel, std::string_view mine);

 private:
  struct Link {
    int socket = -1;
    bool closed = false;
    std::string outgoing;
    size_t written = 0;
    std::string incoming;
    std::array<std::deque<std::string>, kChannels> messages;
  };

  static void Read(Link& link);
  static void Write(Link& link);
  void ThrowIfAborted() const;

  const std::atomic<bool>& aborted_;
  int rank_ = 0;
  std::vector<Link> links_;
};

}  // namespace fake_nccl

#endif  // TRUESUM_TESTS_FAKE_NCCL_TRANSPORT_H_
