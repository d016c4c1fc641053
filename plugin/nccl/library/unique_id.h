// What truesum reads and writes in an ncclUniqueId. From 2.27 to 2.32, NCCL uses at most the first
// 40 of its 128 bytes: a random number, the socket address of its bootstrap's root, and a count.
// The rest is zeros, which NCCL only hashes. The last 48 bytes may therefore hold the handle of a
// rendezvous store.

#ifndef TRUESUM_PLUGIN_NCCL_LIBRARY_UNIQUE_ID_H_
#define TRUESUM_PLUGIN_NCCL_LIBRARY_UNIQUE_ID_H_

#include "nccl.h"
#include "plugin/base/settings.h"
#include "plugin/bootstrap/store.h"

namespace truesum::nccl {

// `id` may be null. Each of these gives what is not valid() if the id has no such thing.
Address RootOf(const ncclUniqueId* id);
StoreHandle StoreOf(const ncclUniqueId* id);

// Opens a store beside the id's root, and puts its handle into the id. If that fails, the id stays
// as it is. See OpenStore for `vouched`.
void AddStore(const Settings& settings, ncclUniqueId* id, int vouched);

// The address that NCCL's bootstrap has on this host. `root` need not be valid.
Address BootstrapAddress(const Address& root);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_LIBRARY_UNIQUE_ID_H_
