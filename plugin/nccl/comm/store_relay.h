// Brings a store's handle from rank 0 to all ranks through NCCL, for a communicator whose id has
// none. A rank without truesum would never answer, so this needs the user's word that all have it.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_STORE_RELAY_H_
#define TRUESUM_PLUGIN_NCCL_COMM_STORE_RELAY_H_

#include "plugin/bootstrap/store.h"
#include "plugin/nccl/library/library.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

// Collective, at creation. It uses sends, which work whatever algorithms NCCL is allowed, and which
// cannot yet meet the program's. They go through `staging`, which must outlive NCCL's kernels.
Status RelayStoreHandle(const Library& nccl, ncclComm_t comm, Team& team, Memory* staging,
                        StoreHandle* store);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_STORE_RELAY_H_
