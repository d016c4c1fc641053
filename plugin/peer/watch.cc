#include "plugin/peer/watch.h"

#include "plugin/plan/call.h"

namespace truesum {

Watch::~Watch() {
  Stop();
  timeout_.failure().Unlisten(this);
}

Status Watch::Start() {
  timeout_.failure().Listen(this, [this](const Status& /*cause*/) {
    __atomic_store_n(&status_page_->stop, 1, __ATOMIC_RELAXED);
  });
  return ticker_.Start([this] { Tick(); });
}

void Watch::Tick() {
  CheckSignatures();
  // Set-up's calls have a failure of their own, and must end too when the team is aborted.
  Failure& failure = timeout_.failure();
  static_cast<void>(failure.Set(team_.failure().Get()));
  const Clock::time_point now = Clock::now();
  for (int distance = 1; distance < team_.size() && !failure.is_set(); ++distance)
    CheckWait(distance, now);
}

void Watch::CheckSignatures() const {
  for (int distance = 1; distance < team_.size(); ++distance) {
    // Pairs with the release in ReportMismatch.
    if (__atomic_load_n(&status_page_->mismatched[distance], __ATOMIC_ACQUIRE) == 0) continue;
    static_cast<void>(timeout_.failure().Set(Disagreement(
        team_.NameOf(team_.rank()), status_page_->mine[distance],
        team_.NameOf((team_.rank() + distance) % team_.size()), status_page_->theirs[distance])));
    return;
  }
}

void Watch::CheckWait(int distance, Clock::time_point now) {
  // A waiting kernel sets this again every millisecond or so.
  const uint32_t call = __atomic_exchange_n(&status_page_->waiting[distance], 0, __ATOMIC_RELAXED);
  if (call == 0) return;
  Wait& wait = waits_[distance];
  if (call != wait.call || now - wait.last_seen > std::chrono::seconds(2)) wait = {call, now};
  wait.last_seen = now;

  // One report may predate the peer's last write, and a call that waits long for one rank may wait
  // briefly for another. Several reports in a row rule out both.
  constexpr int kTicksToBeSure = 4;
  const int position = (team_.rank() + distance) % team_.size();
  const int peer = team_.NameOf(position);
  std::optional<Departure> departure = team_.bootstrap().DepartureOf(position);
  if (departure) departure->rank = peer;
  if (departure && ++wait.ticks_after_departure < kTicksToBeSure) departure.reset();
  wait.ticks = std::min(wait.ticks + 1, kTicksToBeSure);
  timeout_.Check({peer, fmt::format("rank {}", peer),
                  std::chrono::duration<double>(now - wait.since).count(),
                  wait.ticks == kTicksToBeSure, departure});
}

}  // namespace truesum
