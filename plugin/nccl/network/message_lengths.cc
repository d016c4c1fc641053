#include "plugin/nccl/network/message_lengths.h"

#include "plugin/base/log.h"
#include "plugin/base/poll.h"

namespace truesum::nccl {

MessageLengths::~MessageLengths() {
  stopping_ = true;
  if (round_.joinable()) round_.join();
}

Status MessageLengths::NextCall(Type type, int* least_bits) {
  Status lost;
  PollUntil([&] {
    const std::lock_guard lock(mutex_);
    if (!frozen_) *least_bits = lengthening_.NextCall(type);
    lost = lost_;
    return !frozen_;
  });
  return team_.failure().Set(lost);
}

void MessageLengths::NoteOverflow(Type type, int needed_bits, uint32_t piece) {
  const std::lock_guard lock(mutex_);
  if (!lengthening_.NoteOverflow(type, needed_bits, piece)) return;
  LogOnce(LogLevel::kWarn, team_.rank(),
          fmt::format("{} sums keep overflowing their messages between nodes. They stay exact, but "
                      "the overflow is slow, so calls outside graphs move to longer messages",
                      Name(type)));
}

Status MessageLengths::Poll() {
  if (in_round_ || stopping_) return {};
  {
    const std::lock_guard lock(mutex_);
    if (lengthening_.wishes()) tree_->Summon(rounds_ + 1);
  }
  if (tree_->summoned() <= rounds_) return {};
  ++rounds_;
  if (round_.joinable()) round_.join();
  in_round_ = true;
  const auto run = [this] {
    const Status status = Catching([&] { return HoldRound(); });
    if (!status.ok()) stopping_ = true;
    const std::lock_guard lock(mutex_);
    // Other ranks may have adopted a change. If one has just done its part and left, no call
    // follows.
    if (frozen_) lost_ = status;
    frozen_ = false;
    in_round_ = false;
  };
  return StartThread("truesum lengths", run, &round_);
}

Status MessageLengths::HoldRound() {
  constexpr uint64_t kTag = 1;  // Set-up has 0, and the children their keys.
  const auto keep_waiting = [&](const std::string& /*whom*/) -> Status {
    if (stopping_) return PeerLost("rank {} has left", team_.rank());
    const std::optional<Departure> news = tree_->Poll();
    return news ? news->AsFailure() : team_.failure().Get();
  };
  // The summons spreads slowly, so no rank stops counting before all have heard it.
  std::vector<Lengthening::Vote> votes(team_.size());
  Lengthening::Vote mine = {};
  TRUESUM_TRY(tree_->Allgather(kTag, &mine, votes.data(), sizeof mine, keep_waiting));
  std::unique_lock lock(mutex_);
  frozen_ = true;
  mine = lengthening_.TakeVote();
  lock.unlock();
  const KeepWaitingFor timeout = team_.TimedWait();
  TRUESUM_TRY(tree_->Allgather(kTag, &mine, votes.data(), sizeof mine,
                               [&](const std::string& whom) -> Status {
                                 TRUESUM_TRY(keep_waiting(whom));
                                 return timeout(whom);
                               }));
  lock.lock();
  lengthening_.Adopt(votes);
  return {};
}

}  // namespace truesum::nccl
