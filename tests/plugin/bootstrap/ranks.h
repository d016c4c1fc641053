// Ranks as threads, which meet through a store on loopback.

#ifndef TRUESUM_TESTS_PLUGIN_BOOTSTRAP_RANKS_H_
#define TRUESUM_TESTS_PLUGIN_BOOTSTRAP_RANKS_H_

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <thread>

#include "plugin/bootstrap/tree.h"

namespace truesum {

inline Status Forever(const std::string& /*whom*/) { return {}; }

struct SimulatedRank {
  SimulatedRank(const StoreHandle& store, int own_rank, int ranks)
      : store(store), rank(own_rank), size(ranks) {
    EXPECT_EQ(Port::Reserve(store.server, &port).message, "");
    EXPECT_EQ(listener.Open(*port, store.token).message, "");
    EXPECT_EQ(CheckIn(store, rank, size, port->address(), 60).message, "");
  }

  // As after NCCL's creation, every rank must have checked in, if it is going to.
  Status Meet() {
    Neighbours neighbours = {};
    Listener own = std::move(listener);
    TRUESUM_TRY(AskStore(store, rank, size, Forever, &neighbours));
    tree = std::make_unique<Tree>(rank, size, store.token);
    const Status status = tree->Connect(std::move(own), port->address(), neighbours, Forever);
    if (!status.ok()) tree.reset();
    return status;
  }

  void ExpectAllgather(uint64_t tag) const {
    using Entry = std::array<uint64_t, 32>;
    const Entry mine = {tag, static_cast<uint64_t>(rank)};
    std::vector<Entry> all(size);
    ASSERT_EQ(tree->Allgather(tag, &mine, all.data(), sizeof mine, Forever).message, "");
    for (uint64_t other = 0; other < all.size(); ++other)
      ASSERT_EQ(all[other], (Entry{tag, other}));
  }

  Departure AwaitDeparture() const {
    while (!tree->Poll()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return tree->Poll().value_or(Departure{});
  }

  StoreHandle store;
  int rank;
  int size;
  std::shared_ptr<const Port> port;
  Listener listener;
  std::unique_ptr<Tree> tree;
};

inline void OnThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
  for (std::thread& thread : threads) thread.join();
}

inline bool StopsListening(const Address& address) {
  for (int attempt = 0; attempt < 500; ++attempt) {
    Connection connection = Connection::To(address, {});
    AwaitAny({connection.poll_request()});
    if (!connection.Receive() && connection.refused()) return true;
  }
  return false;
}

}  // namespace truesum

#endif  // TRUESUM_TESTS_PLUGIN_BOOTSTRAP_RANKS_H_
