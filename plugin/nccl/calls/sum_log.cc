#include "plugin/nccl/calls/sum_log.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/base/environment.h"
#include "plugin/base/log.h"

namespace truesum::nccl {

void LogSum(const Request& request, const CommunicatorPtr& comm) {
  constexpr const char* kNcclNames[] = {"AllReduce", "ReduceScatter", "Reduce"};
  static_assert(std::size(kNcclNames) == std::size(kCollectiveNames));
  const Team& team = comm->team;
  if (!team.settings().logs_sums) return;
  // NCCL prints pointers with printf.
  const auto address = [](const void* at) {
    return at == nullptr ? "(nil)" : fmt::format("{}", at);
  };
  LogAsLibrary(
      fmt::format("{}:{}:{} [{}] NCCL INFO {}: opCount {:x} sendbuff {} recvbuff {} count {} "
                  "datatype {} op {} root {} comm {} [nranks={}] stream {}\n",
                  HostNameInLog(), getpid(), syscall(SYS_gettid), team.ordinal(),
                  kNcclNames[static_cast<int>(request.collective)], comm->logged_sums++,
                  address(request.send), address(request.recv), request.count,
                  static_cast<int>(request.type), static_cast<int>(request.op), request.root,
                  address(request.comm), team.size(), address(request.stream)));
}

}  // namespace truesum::nccl
