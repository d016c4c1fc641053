#include "plugin/team/failure.h"

#include <algorithm>
#include <chrono>

#include "plugin/base/log.h"

namespace truesum {

Status Failure::Set(const Status& cause) {
  if (cause.ok() || in_forked_child()) return Get();
  const std::lock_guard lock(mutex_);
  if (failed_) return cause_;
  cause_ = cause;
  failed_ = true;
  for (const auto& listener : listeners_) listener.second(cause_);
  return cause_;
}

Status Failure::Get() const {
  if (in_forked_child()) {
    return Unsupported(
        "this process is a forked child, and only its parent can use what was made before the "
        "fork");
  }
  return failed_ ? cause_ : Status{};
}

void Failure::Listen(const void* owner, std::function<void(const Status&)> listener) {
  const std::lock_guard lock(mutex_);
  if (failed_) return listener(cause_);
  listeners_.emplace_back(owner, std::move(listener));
}

void Failure::Unlisten(const void* owner) {
  const std::lock_guard lock(mutex_);
  const auto owned = [&](const auto& listener) { return listener.first == owner; };
  listeners_.erase(std::remove_if(listeners_.begin(), listeners_.end(), owned), listeners_.end());
}

KeepWaitingFor SetUpTimeout(const Settings& settings, const Failure& failure, int rank) {
  const auto start = std::chrono::steady_clock::now();
  return [&settings, &failure, rank, start](const std::string& whom) -> Status {
    TRUESUM_TRY(failure.Get());
    // Times that suit a sum may be too short for a step of set-up, in which a rank maps GPU memory.
    constexpr double kShortestSeconds = 3;
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    const auto past = [&](double limit) {
      return limit > 0 && waited.count() > std::max(limit, kShortestSeconds);
    };
    if (past(settings.timeout_seconds)) {
      return {TRUESUM_TIMED_OUT,
              fmt::format("set-up timed out after {:.1f} s (TRUESUM_TIMEOUT), waiting for {}",
                          waited.count(), whom)};
    }
    if (past(settings.warn_after_seconds))
      LogOnce(LogLevel::kWarn, rank, "set-up is still waiting for " + whom);
    return {};
  };
}

}  // namespace truesum
