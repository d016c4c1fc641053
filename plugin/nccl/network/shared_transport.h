// Communicators that share NCCL's resources run one call at a time, in an order that their ranks
// agree on. So their network routes can share scratch and private communicators too.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_SHARED_TRANSPORT_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_SHARED_TRANSPORT_H_

#include <memory>
#include <mutex>
#include <vector>

namespace truesum::nccl {

struct Arena;
struct PrivateHandle;

// Each part lasts as long as a route holds it.
struct SharedTransport {
  std::mutex enqueuing;  // Held while a route enqueues its calls.
  std::mutex mutex;      // Guards the rest, and is never held during a wait for other ranks.
  std::weak_ptr<Arena> arena;
  std::vector<std::weak_ptr<PrivateHandle>> handles;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_SHARED_TRANSPORT_H_
