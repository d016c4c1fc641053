#include "plugin/peer/watch.h"

#include "plugin/base/log.h"
#include "plugin/plan/call.h"

namespace truesum {

Watch::Watch(Team& team, Alarm* alarm, Failure& failure, double warn_after, double timeout)
    : team_(team), alarm_(alarm), failure_(failure), warn_after_(warn_after), timeout_(timeout) {
  failure.Listen(this, [alarm](const Status& /*cause*/) {
    __atomic_store_n(&alarm->stop, 1, __ATOMIC_RELAXED);
  });
}

Watch::~Watch() {
  StopWatching(this);
  failure_.Unlisten(this);
}

Status Watch::Start() { return StartWatching(this); }

void Watch::Tick() {
  CheckSignatures();
  // Set-up's calls have a failure of their own, and must end too when the team is aborted.
  Status status = failure_.Set(team_.failure().Get());
  const Clock::time_point now = Clock::now();
  for (int distance = 1; distance < team_.size() && status.ok(); ++distance) {
    status = failure_.Set(CheckWait(distance, now));
  }
}

void Watch::CheckSignatures() const {
  for (int distance = 1; distance < team_.size(); ++distance) {
    // Pairs with the release in ReportMismatch.
    if (__atomic_load_n(&alarm_->mismatched[distance], __ATOMIC_ACQUIRE) == 0) continue;
    static_cast<void>(failure_.Set(Disagreement(
        team_.NameOf(team_.rank()), alarm_->mine[distance],
        team_.NameOf((team_.rank() + distance) % team_.size()), alarm_->theirs[distance])));
    return;
  }
}

Status Watch::CheckWait(int distance, Clock::time_point now) {
  // A waiting kernel sets this again every millisecond or so.
  const uint32_t call = __atomic_exchange_n(&alarm_->waiting[distance], 0, __ATOMIC_RELAXED);
  if (call == 0) return {};
  Wait& wait = waits_[distance];
  if (call != wait.call || now - wait.last_seen > std::chrono::seconds(2)) {
    wait = {call, now, now, 0, 0, wait.warned};
  }
  wait.last_seen = now;

  // One report may predate the peer's last write. Several in a row show that none is coming.
  constexpr int kTicksToBeSure = 4;
  const int position = (team_.rank() + distance) % team_.size();
  const int peer = team_.NameOf(position);
  const std::optional<Status> departure = team_.bootstrap().Departure(position);
  if (departure && ++wait.ticks_after_departure >= kTicksToBeSure) {
    if (departure->code == TRUESUM_PEER_LOST) return *departure;
    return {TRUESUM_PEER_LOST,
            departure->ok()
                ? StrFormat("rank %d died or left while other ranks waited for it", peer)
                : StrFormat("rank %d gave up: %s", peer, departure->message.c_str())};
  }

  const double seconds = std::chrono::duration<double>(now - wait.since).count();
  if (timeout_ > 0 && seconds >= timeout_) {
    return {TRUESUM_TIMED_OUT,
            StrFormat("timed out after %.1f s waiting for rank %d%s", seconds, peer,
                      &failure_ == &team_.failure() ? " (TRUESUM_TIMEOUT)" : "")};
  }
  // A call that waits long for one rank may wait briefly for another, before and afterwards.
  wait.ticks = std::min(wait.ticks + 1, kTicksToBeSure);
  const bool sure = wait.ticks == kTicksToBeSure;
  if (sure && warn_after_ > 0 && seconds >= warn_after_ && !std::exchange(wait.warned, true)) {
    Log(LogLevel::kWarn, team_.NameOf(team_.rank()),
        StrFormat("still waiting for rank %d after %.0f s; set TRUESUM_TIMEOUT to give up instead",
                  peer, seconds));
  }
  return {};
}

}  // namespace truesum
