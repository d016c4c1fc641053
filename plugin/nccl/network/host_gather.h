// The allgather with which ranks on different nodes set up. It is a collective on the program's
// communicator, outside the program's groups, and so cannot meet the program's sends.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_HOST_GATHER_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_HOST_GATHER_H_

#include "plugin/nccl/library/library.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

// Once the team has failed, as it does when it is aborted, the communicator is not touched again.
class HostGather {
 public:
  HostGather(const Library& nccl, const ncclComm_t& comm, Team& team)
      : nccl_(nccl), comm_(comm), team_(team) {}

  // It takes at most a Member from each rank.
  Allgather AsAllgather() {
    return [this](const void* mine, void* all, size_t bytes) { return Run(mine, all, bytes); };
  }

 private:
  Status Complete(ncclResult_t result, const char* what);
  Status AllocateStaging();
  Status Copy(void* to, const void* from, size_t bytes);
  Status Run(const void* mine, void* all, size_t bytes_per_rank);

  const Library& nccl_;
  const ncclComm_t& comm_;
  Team& team_;
  // It is pinned host memory, so that a full GPU can still join. A rank that cannot pin any uses
  // its GPU's, to tell the others that truesum cannot run.
  Memory staging_;
  bool pinned_ = false;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_HOST_GATHER_H_
