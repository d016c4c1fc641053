#include "plugin/bootstrap/roll.h"

#include <sys/random.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <set>

#include "plugin/base/process.h"
#include "plugin/bootstrap/listener.h"
#include "plugin/bootstrap/tree.h"

namespace truesum {
namespace {

using RollClock = std::chrono::steady_clock;

RollClock::time_point SecondsFromNow(double seconds) {
  return RollClock::now() + std::chrono::milliseconds(static_cast<int64_t>(1000 * seconds));
}

class Roll {
 public:
  explicit Roll(int vouched) : vouched_(vouched) {}

  Status Open(const Address& interface, Ticket* ticket) {
    if (getentropy(ticket->token.data(), sizeof ticket->token) != 0)
      return SystemError("getentropy");
    TRUESUM_TRY(Port::Reserve(interface, &port_));
    ticket->keeper = port_->address();
    return listener_.Open(*port_, ticket->token);
  }

  void Keep() {
    while (RollClock::now() < closing_time_) {
      std::optional<Visitor> visitor = listener_.Admit();
      if (!visitor) {
        AwaitAny(listener_.poll_requests(), 1000);
      } else if (const std::optional<Note> answer = Answer(visitor->note)) {
        visitor->connection.Send(*answer);
      }
    }
  }

 private:
  std::optional<Note> Answer(const Note& request) {
    if (request.kind == Note::Kind::kDismiss) {
      closing_time_ = {};
      return std::nullopt;
    }
    if (addresses_.empty()) addresses_.resize(request.size);
    if (request.size != static_cast<int>(addresses_.size())) return std::nullopt;
    if (request.kind == Note::Kind::kAsk) return Verdict(request.rank, request.size);
    if (request.kind != Note::Kind::kCheckIn) return std::nullopt;
    addresses_[request.rank] = request.BodyAs<Address>();
    checked_in_.insert(request.rank);
    unanswered_.insert(request.rank);
    return Note{Note::Kind::kNoted, request.rank, request.size};
  }

  Note Verdict(int rank, int size) {
    // A rank that has died never asks.
    constexpr double kSecondsAfterLastQuestion = 300;
    closing_time_ = SecondsFromNow(kSecondsAfterLastQuestion);
    for (int other = 0; other < std::min(vouched_, size); ++other) {
      if (checked_in_.count(other) == 0) return {Note::Kind::kWait, rank, size};
    }
    unanswered_.erase(rank);
    if (unanswered_.empty()) closing_time_ = {};
    for (int other = 0; other < size; ++other) {
      if (!addresses_[other].valid()) return {Note::Kind::kAbsent, other, size};
    }
    return {Note::Kind::kNeighbours, rank, size, Note::BodyOf(NeighboursOf(rank, addresses_))};
  }

  const int vouched_;
  std::shared_ptr<const Port> port_;
  Listener listener_;
  std::vector<Address> addresses_;  // By rank.
  std::set<int> checked_in_;
  std::set<int> unanswered_;
  RollClock::time_point closing_time_ = RollClock::time_point::max();
};

constexpr char kKeeper[] = "the process that made the unique id";

// A keeper that is flooded may drop a caller before it has spoken, so this tries a few times.
Status Consult(const Ticket& ticket, const Note& request, RollClock::time_point deadline,
               const KeepWaitingFor& keep_waiting, Note* answer) {
  constexpr int kAttempts = 6;
  for (int attempt = 0; attempt < kAttempts && RollClock::now() < deadline; ++attempt) {
    if (attempt > 0) AwaitAny({}, 1 << attempt);
    Connection connection = Connection::To(ticket.keeper, ticket.token);
    connection.Send(request);
    for (; RollClock::now() < deadline; AwaitAny({connection.poll_request()})) {
      if (std::optional<Note> note = connection.Receive()) {
        *answer = std::move(*note);
        return {};
      }
      if (connection.closed()) break;
      if (keep_waiting) TRUESUM_TRY(keep_waiting(kKeeper));
    }
    if (connection.refused()) break;
  }
  return {TRUESUM_PEER_LOST,
          StrFormat("%s does not answer over TCP, or has another version of truesum", kKeeper)};
}

}  // namespace

Status OpenRoll(const Address& interface, int vouched, Ticket* ticket) {
  const auto roll = std::make_shared<Roll>(vouched);
  Ticket issued = {};
  TRUESUM_TRY(roll->Open(interface, &issued));
  TRUESUM_TRY(StartThread("truesum roll", [roll] {
    static_cast<void>(Catching([&] { return roll->Keep(), Status{}; }));
  }));
  *ticket = issued;
  return {};
}

Status CheckIn(const Ticket& ticket, int rank, int size, const Address& own, double seconds) {
  Note answer = {};
  return Consult(ticket, {Note::Kind::kCheckIn, rank, size, Note::BodyOf(own)},
                 SecondsFromNow(seconds), nullptr, &answer);
}

Status AskRoll(const Ticket& ticket, int rank, int size, const KeepWaitingFor& keep_waiting,
               Neighbours* neighbours) {
  // The keeper need not be a rank, so it must not hold the ranks up for ever.
  const RollClock::time_point deadline = SecondsFromNow(60);
  Note answer = {};
  for (int pause_ms = 2;; pause_ms = std::min(2 * pause_ms, 250)) {
    TRUESUM_TRY(Consult(ticket, {Note::Kind::kAsk, rank, size}, deadline, keep_waiting, &answer));
    if (answer.kind != Note::Kind::kWait) break;
    TRUESUM_TRY(keep_waiting("all ranks to check in"));
    AwaitAny({}, pause_ms);
  }
  if (answer.kind != Note::Kind::kNeighbours) return Absent(answer.rank);
  *neighbours = answer.BodyAs<Neighbours>();
  return {};
}

void DismissRoll(const Ticket& ticket) {
  Connection connection = Connection::To(ticket.keeper, ticket.token);
  connection.Send({Note::Kind::kDismiss, 0, 1});
  const RollClock::time_point deadline = SecondsFromNow(0.2);
  // The keeper hangs up once it has read the note.
  while (!connection.Receive() && !connection.closed() && RollClock::now() < deadline)
    AwaitAny({connection.poll_request()});
}

}  // namespace truesum
