// Looks after one rank's sums across nodes from the host. It fails the team if NCCL reports an
// error or a kernel has found that ranks disagree, and tells the timeout when rows stop coming.
// Waits within the node have a Watch of their own.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_WATCH_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_WATCH_H_

#include <chrono>
#include <future>
#include <string>

#include "plugin/nccl/network/private_comm.h"
#include "plugin/team/watchdog.h"

namespace truesum::nccl {

class NetworkWatch {
 public:
  // `node` is the executor of the node's team, or null.
  NetworkWatch(Team& team, const Bootstrap& bootstrap, const Rails& rails,
               PrivateComm& private_comm, Executor* node, Progress* progress);
  NetworkWatch(const NetworkWatch&) = delete;
  NetworkWatch& operator=(const NetworkWatch&) = delete;

  Status Start() {
    return ticker_.Start([this] { Tick(); });
  }
  // Sets the team's failure if a kernel or NCCL has reported one. It is safe from any thread.
  void Poll();
  // NCCL's errors name no rank, so this adds the one that has left, if any has.
  Status WithCulprit(const Status& error) const;

 private:
  using Clock = std::chrono::steady_clock;

  void Tick();
  bool IsWellFormed(const RowHeader& header) const;
  Status CheckKernels() const;
  void LookAtRows();
  std::string FindLateRanks(const Progress::Awaited& awaited);

  Team& team_;
  const Bootstrap& bootstrap_;
  const Rails& rails_;
  PrivateComm& private_comm_;
  Executor* const node_;
  Progress* const progress_;

  // Only Tick and its thread use the rest.
  uint32_t disputed_ = 0;
  Counts seen_ = progress_->counts;
  Clock::time_point moved_ = Clock::now();
  Clock::time_point looked_;
  std::future<std::string> looking_;
  std::string late_;
  uint32_t ended_after_departure_ = 0;
  Timeout timeout_{team_};
  Ticker ticker_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_NETWORK_WATCH_H_
