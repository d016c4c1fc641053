// The one way in which the host waits for what can only be polled: NCCL's state, a CUDA stream, or
// a thread that may be inside one of those.

#ifndef TRUESUM_PLUGIN_BASE_POLL_H_
#define TRUESUM_PLUGIN_BASE_POLL_H_

#include <algorithm>
#include <chrono>
#include <thread>

namespace truesum {

constexpr auto kNoLimit = std::chrono::nanoseconds::max();

// Calls `done` until it returns true, or until `limit` has passed, and returns its last answer. It
// only yields during the first `spin`. After that it sleeps, longer as the wait grows.
template <class Done>
bool PollUntil(const Done& done, std::chrono::nanoseconds limit = kNoLimit,
               std::chrono::nanoseconds spin = {}) {
  if (done()) return true;
  constexpr std::chrono::nanoseconds kShortestSleep = std::chrono::microseconds(20);
  constexpr std::chrono::nanoseconds kLongestSleep = std::chrono::milliseconds(1);
  const auto start = std::chrono::steady_clock::now();
  do {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited >= limit) return false;
    if (waited < spin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::clamp(waited / 32, kShortestSleep, kLongestSleep));
    }
  } while (!done());
  return true;
}

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_POLL_H_
