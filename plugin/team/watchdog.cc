#include "plugin/team/watchdog.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "plugin/base/process.h"

namespace truesum {
namespace {

constexpr std::chrono::milliseconds kTick(50);

class Watchdog {
 public:
  // Never destroyed, since a program may exit with teams alive. A forked child starts afresh.
  static Watchdog& Instance() {
    static Watchdog* watchdog = [] {
      pthread_atfork(nullptr, nullptr, [] { watchdog = new Watchdog; });
      return new Watchdog;
    }();
    return *watchdog;
  }

  Status Add(Watched* watch) {
    const std::lock_guard turn(membership_);
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) TRUESUM_TRY(StartThread("truesum watch", [this] { Run(); }, &thread_));
    watches_.insert(watch);
    return {};
  }

  void Remove(Watched* watch) {
    const std::lock_guard turn(membership_);
    {
      const std::lock_guard lock(mutex_);
      if (watches_.erase(watch) == 0 || !watches_.empty()) return;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  void Run() {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, kTick, [this] { return watches_.empty(); })) {
      for (Watched* watch : watches_) {
        try {
          watch->Tick();
        } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory; the next tick tries again.
        }
      }
    }
  }

  std::mutex membership_;  // Held while the thread starts or ends.
  std::mutex mutex_;
  std::condition_variable wake_;
  std::set<Watched*> watches_;
  std::thread thread_;
};

}  // namespace

Status StartWatching(Watched* watched) { return Watchdog::Instance().Add(watched); }
void StopWatching(Watched* watched) { Watchdog::Instance().Remove(watched); }

}  // namespace truesum
