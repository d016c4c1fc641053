#include "plugin/team/watchdog.h"

#include <pthread.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "plugin/base/log.h"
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

  Status Add(const Ticker* owner, std::function<void()> tick) {
    const std::lock_guard turn(membership_);
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) TRUESUM_TRY(StartThread("truesum watch", [this] { Run(); }, &thread_));
    ticks_[owner] = std::move(tick);
    return {};
  }

  void Remove(const Ticker* owner) {
    const std::lock_guard turn(membership_);
    {
      const std::lock_guard lock(mutex_);
      if (ticks_.erase(owner) == 0 || !ticks_.empty()) return;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  void Run() {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, kTick, [this] { return ticks_.empty(); })) {
      // A tick that runs out of memory tries again the next time.
      for (const auto& [owner, tick] : ticks_) IgnoringExceptions(tick);
    }
  }

  std::mutex membership_;  // Held while the thread starts or ends.
  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<const Ticker*, std::function<void()>> ticks_;
  std::thread thread_;
};

}  // namespace

Status Ticker::Start(std::function<void()> tick) {
  return Watchdog::Instance().Add(this, std::move(tick));
}

void Ticker::Stop() { Watchdog::Instance().Remove(this); }

Timeout::Timeout(Team& team)
    : failure_(team.failure()),
      limit_seconds_(team.settings().timeout_seconds),
      warn_after_seconds_(team.settings().warn_after_seconds),
      rank_(team.NameOf(team.rank())),
      setting_(" (TRUESUM_TIMEOUT)") {
  failure_.Listen(this, [rank = rank_](const Status& cause) {
    if (cause.code != TRUESUM_ABORTED) LogOnce(LogLevel::kWarn, rank, cause.message);
  });
}

void Timeout::Check(const Stall& stall) {
  const auto past = [&](double limit) { return limit > 0 && stall.seconds >= limit; };
  if (stall.departure) {
    static_cast<void>(failure_.Set(stall.departure->AsFailure()));
  } else if (past(limit_seconds_)) {
    static_cast<void>(
        failure_.Set({TRUESUM_TIMED_OUT, fmt::format("timed out after {:.1f} s waiting for {}{}",
                                                     stall.seconds, stall.whom, setting_)}));
  } else if (stall.steady && past(warn_after_seconds_) && warned_.insert(stall.key).second) {
    Log(LogLevel::kWarn, rank_,
        fmt::format("still waiting for {} after {:.0f} s; set TRUESUM_TIMEOUT to give up instead",
                    stall.whom, stall.seconds));
  }
}

}  // namespace truesum
