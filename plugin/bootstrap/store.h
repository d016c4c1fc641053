// A rendezvous store tells the ranks of a new communicator whether all of them have truesum,
// without a collective that the others would never answer.
//
// The process that makes a unique id serves the store, and writes its handle into the id. Each
// rank checks in before it enters NCCL's creation. NCCL returns only once all ranks have entered,
// so whoever is missing then lacks truesum, and each rank asks for the result. Every request is a
// short connection, so the server needs few descriptors however many ranks there are.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_STORE_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_STORE_H_

#include <functional>
#include <string>

#include "plugin/base/status.h"
#include "plugin/bootstrap/frame.h"

namespace truesum {

// This is plain data, since it travels between ranks.
struct StoreHandle {
  Address server;
  Token token;

  bool valid() const { return server.valid(); }
};

// Is called during a wait for other ranks, and can end that wait with an error.
using KeepWaitingFor = std::function<Status(const std::string& whom)>;

// Starts a thread that serves a store on this interface, until all ranks have their answer or one
// closes it. The first `vouched` ranks are known to have truesum, and may check in late.
Status OpenStore(const Address& interface, int vouched, StoreHandle* handle);

// `own` is where this rank listens. Without an address it counts as absent.
Status CheckIn(const StoreHandle& handle, int rank, int size, const Address& own, double seconds);

// Gives this rank's neighbours in the tree, or fails and names a rank that is absent.
Status AskStore(const StoreHandle& handle, int rank, int size, const KeepWaitingFor& keep_waiting,
                Neighbours* neighbours);

// Tells the server that nobody needs the store any more.
void CloseStore(const StoreHandle& handle);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_STORE_H_
