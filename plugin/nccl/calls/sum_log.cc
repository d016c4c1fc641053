#include "plugin/nccl/calls/sum_log.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cinttypes>
#include <map>
#include <memory>
#include <mutex>

#include "plugin/base/log.h"
#include "plugin/nccl/library/variables.h"

namespace truesum::nccl {
namespace {

uint64_t NextOpCount(const CommunicatorPtr& comm) {
  static std::mutex counts_mutex;
  static auto& counts = *new std::map<std::weak_ptr<Communicator>, uint64_t, std::owner_less<>>;
  const std::lock_guard lock(counts_mutex);
  if (counts.count(comm) == 0) {
    for (auto entry = counts.begin(); entry != counts.end();)
      entry = entry->first.expired() ? counts.erase(entry) : std::next(entry);
  }
  return counts[comm]++;
}

}  // namespace

void LogSum(const Request& request, const CommunicatorPtr& comm) {
  constexpr const char* kNcclNames[] = {"AllReduce", "ReduceScatter", "Reduce"};
  static_assert(std::size(kNcclNames) == std::size(kCollectiveNames));
  const Team& team = comm->team();
  if (!team.settings().logs_sums) return;
  LogAsLibrary(
      StrFormat("%s:%d:%ld [%d] NCCL INFO %s: opCount %" PRIx64
                " sendbuff %p recvbuff %p count %zu datatype %d op %d root %d comm %p [nranks=%d] "
                "stream %p\n",
                HostNameInLog().c_str(), getpid(), syscall(SYS_gettid), team.ordinal(),
                kNcclNames[static_cast<int>(request.collective)], NextOpCount(comm), request.send,
                request.recv, request.count, request.type, request.op, request.root,
                static_cast<void*>(request.comm), team.size(), static_cast<void*>(request.stream)));
}

}  // namespace truesum::nccl
