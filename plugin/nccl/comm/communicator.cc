#include "plugin/nccl/comm/communicator.h"

namespace truesum::nccl {
namespace {

// Waits until no thread uses the communicator and `also` holds. A thread inside a blocking call of
// NCCL's leaves only when NCCL is aborted, so the wait has a limit.
template <class Condition>
bool AwaitUnused(Lifecycle& lifecycle, int milliseconds, const Condition& also) {
  const auto unused = [&] {
    const std::unique_lock lock(lifecycle.mutex(), std::try_to_lock);
    return lock.owns_lock() && !lifecycle.busy() && also();
  };
  return PollUntil(unused, std::chrono::milliseconds(milliseconds));
}

}  // namespace

Communicator::Communicator(const Library& nccl, Config own_config, uint64_t key, ncclComm_t unseen)
    : config(std::move(own_config)),
      handle(unseen),
      family(key),
      team(SettingsFor(config)),
      lifecycle(nccl, handle, team),
      set_up(nccl, handle, config, family, team, lifecycle, windows.buffers()),
      queue(nccl, team, lifecycle, set_up, windows) {}

Status Communicator::OwnFailure() {
  return Computes(team.settings().shared.mode) && !lifecycle.stopped() ? team.status() : Status{};
}

void Communicator::Stop(State state) {
  lifecycle.Advance(state);
  if (team.failure().in_forked_child()) return;
  team.Abort(/*revoked=*/state == State::kStopped);
  for (const CommunicatorPtr& child : family.unfinished()) child->Stop(State::kStopped);
  AwaitUnused(lifecycle, 300, [] { return true; });
}

void Communicator::Interrupt() {
  // A call that all ranks have made gets a moment to end.
  if (!AwaitUnused(lifecycle, 60, [this] { return family.unfinished().empty() && team.idle(); }))
    Stop(State::kStopped);
}

void Communicator::Release() {
  lifecycle.Advance(State::kFreed);
  if (team.failure().in_forked_child()) return;
  PollUntil([this] { return !lifecycle.busy(); });
  queue.End(false);  // Closing the team waits only for calls that have ended.
  const std::lock_guard lock(lifecycle.mutex());
  team.Close();
  set_up.Close();
  audit.Close();
}

}  // namespace truesum::nccl
