// The one place that holds why a team can no longer work. Once ranks are out of step they stay so,
// and therefore the first cause is kept for good.

#ifndef TRUESUM_PLUGIN_TEAM_FAILURE_H_
#define TRUESUM_PLUGIN_TEAM_FAILURE_H_

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "plugin/base/process.h"
#include "plugin/base/settings.h"
#include "plugin/base/status.h"
#include "plugin/bootstrap/store.h"

namespace truesum {

// All methods are safe from any thread.
class Failure {
 public:
  // Does nothing for a status that is ok, or after an earlier failure. Returns Get().
  Status Set(const Status& cause);
  Status Get() const;
  bool is_set() const { return failed_.load(std::memory_order_relaxed); }

  // A forked child has a copy of the team, but not its threads, its sockets or its GPU.
  bool in_forked_child() const { return forks_ != ForkCount(); }

  // Has `listener` called once, with the cause, as soon as there is one. It must not use this
  // object. Listeners are called in the order they came, so a team's peers are told before its
  // kernels stop.
  void Listen(const void* owner, std::function<void(const Status&)> listener);
  void Unlisten(const void* owner);

 private:
  const int forks_ = ForkCount();
  std::atomic<bool> failed_{false};
  Status cause_;  // It does not change once `failed_` is set.
  std::mutex mutex_;
  std::vector<std::pair<const void*, std::function<void(const Status&)>>> listeners_;
};

// Bounds one wait of the host for other ranks, by the team's failure and by its settings. The time
// runs from this call.
KeepWaitingFor SetUpTimeout(const Settings& settings, const Failure& failure, int rank);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_FAILURE_H_
