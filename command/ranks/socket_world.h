// A World without MPI, on sockets that the `truesum` command has connected.

#ifndef TRUESUM_COMMAND_RANKS_SOCKET_WORLD_H_
#define TRUESUM_COMMAND_RANKS_SOCKET_WORLD_H_

#include <fmt/format.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

#include "command/ranks/world.h"

namespace truesum::bench {

class SocketWorld : public World {
 public:
  // Rank 0 has a socket to each other rank, in their order. Those have one socket, to rank 0.
  SocketWorld(int rank, int size, std::vector<int> sockets)
      : World(rank, size), sockets_(std::move(sockets)) {}

  void AllGatherBytes(const void* mine, void* all, size_t bytes_per_rank) override {
    char* slots = static_cast<char*>(all);
    char* my_slot = slots + rank() * bytes_per_rank;
    std::memmove(my_slot, mine, bytes_per_rank);
    if (rank() != 0) {
      Transfer(send, 0, my_slot, bytes_per_rank);
      Transfer(recv, 0, slots, size() * bytes_per_rank);
      return;
    }
    for (int peer = 1; peer < size(); ++peer) {
      Transfer(recv, peer, slots + peer * bytes_per_rank, bytes_per_rank);
    }
    for (int peer = 1; peer < size(); ++peer) Transfer(send, peer, slots, size() * bytes_per_rank);
  }

 private:
  template <typename SendOrReceive>
  void Transfer(SendOrReceive move, int peer, char* data, size_t bytes) const {
    const int socket = sockets_.at(peer == 0 ? 0 : peer - 1);
    for (size_t done = 0; done < bytes;) {
      const ssize_t moved = move(socket, data + done, bytes - done, MSG_NOSIGNAL);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) throw std::runtime_error(fmt::format("rank {} is gone", peer));
      done += moved;
    }
  }

  std::vector<int> sockets_;
};

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_RANKS_SOCKET_WORLD_H_
