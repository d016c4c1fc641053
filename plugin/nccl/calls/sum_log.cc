#include "plugin/nccl/calls/sum_log.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cinttypes>

#include "plugin/base/environment.h"
#include "plugin/base/log.h"

namespace truesum::nccl {

void LogSum(const Request& request, const CommunicatorPtr& comm) {
  constexpr const char* kNcclNames[] = {"AllReduce", "ReduceScatter", "Reduce"};
  static_assert(std::size(kNcclNames) == std::size(kCollectiveNames));
  const Team& team = comm->team;
  if (!team.settings().logs_sums) return;
  LogAsLibrary(
      StrFormat("%s:%d:%ld [%d] NCCL INFO %s: opCount %" PRIx64
                " sendbuff %p recvbuff %p count %zu datatype %d op %d root %d comm %p [nranks=%d] "
                "stream %p\n",
                HostNameInLog().c_str(), getpid(), syscall(SYS_gettid), team.ordinal(),
                kNcclNames[static_cast<int>(request.collective)], comm->logged_sums++, request.send,
                request.recv, request.count, request.type, request.op, request.root,
                static_cast<void*>(request.comm), team.size(), static_cast<void*>(request.stream)));
}

}  // namespace truesum::nccl
