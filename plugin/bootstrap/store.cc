#include "plugin/bootstrap/store.h"

#include <sys/random.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "plugin/base/process.h"
#include "plugin/bootstrap/listener.h"
#include "plugin/bootstrap/tree.h"

namespace truesum {
namespace {

using StoreClock = std::chrono::steady_clock;

StoreClock::time_point SecondsFromNow(double seconds) {
  return StoreClock::now() + std::chrono::milliseconds(static_cast<int64_t>(1000 * seconds));
}

class Store {
 public:
  explicit Store(int vouched) : vouched_(vouched) {}

  Status Open(const Address& interface, StoreHandle* handle) {
    if (getentropy(handle->token.data(), sizeof handle->token) != 0)
      return SystemError("getentropy");
    TRUESUM_TRY(Port::Reserve(interface, &port_));
    handle->server = port_->address();
    return listener_.Open(*port_, handle->token);
  }

  void Serve() {
    while (StoreClock::now() < closing_time_) {
      std::optional<Client> client = listener_.Admit();
      if (!client) {
        AwaitAny(listener_.poll_requests(), std::chrono::seconds(1));
      } else if (const std::optional<Frame> answer = Answer(client->frame)) {
        client->connection.Send(*answer);
      }
    }
  }

 private:
  std::optional<Frame> Answer(const Frame& request) {
    if (request.kind == Frame::Kind::kClose) {
      closing_time_ = {};
      return std::nullopt;
    }
    if (addresses_.empty()) addresses_.resize(request.size);
    if (request.size != static_cast<int>(addresses_.size())) return std::nullopt;
    if (request.kind == Frame::Kind::kAsk) return Verdict(request.rank, request.size);
    if (request.kind != Frame::Kind::kCheckIn) return std::nullopt;
    addresses_[request.rank] = request.BodyAs<Address>();
    checked_in_.insert(request.rank);
    unanswered_.insert(request.rank);
    return Frame{Frame::Kind::kCheckedIn, request.rank, request.size};
  }

  Frame Verdict(int rank, int size) {
    // A rank that has died never asks.
    constexpr double kSecondsAfterLastQuestion = 300;
    closing_time_ = SecondsFromNow(kSecondsAfterLastQuestion);
    for (int other = 0; other < std::min(vouched_, size); ++other) {
      if (checked_in_.count(other) == 0) return {Frame::Kind::kWait, rank, size};
    }
    unanswered_.erase(rank);
    if (unanswered_.empty()) closing_time_ = {};
    for (int other = 0; other < size; ++other) {
      if (!addresses_[other].valid()) return {Frame::Kind::kAbsent, other, size};
    }
    return {Frame::Kind::kNeighbours, rank, size, Frame::BodyOf(NeighboursOf(rank, addresses_))};
  }

  const int vouched_;
  std::shared_ptr<const Port> port_;
  Listener listener_;
  std::vector<Address> addresses_;  // By rank.
  std::set<int> checked_in_;
  std::set<int> unanswered_;
  StoreClock::time_point closing_time_ = StoreClock::time_point::max();
};

constexpr char kServer[] = "the process that made the unique id";

// A server that is flooded may drop a caller before it has spoken, so this tries a few times.
Status Consult(const StoreHandle& handle, const Frame& request, StoreClock::time_point deadline,
               const KeepWaitingFor& keep_waiting, Frame* answer) {
  constexpr int kAttempts = 6;
  for (int attempt = 0; attempt < kAttempts && StoreClock::now() < deadline; ++attempt) {
    if (attempt > 0) AwaitAny({}, std::chrono::milliseconds(1 << attempt));
    Connection connection = Connection::To(handle.server, handle.token);
    connection.Send(request);
    for (; StoreClock::now() < deadline; AwaitAny({connection.poll_request()})) {
      if (std::optional<Frame> frame = connection.Receive()) {
        *answer = std::move(*frame);
        return {};
      }
      if (connection.closed()) break;
      if (keep_waiting) TRUESUM_TRY(keep_waiting(kServer));
    }
    if (connection.refused()) break;
  }
  return PeerLost("{} does not answer over TCP, or has another version of truesum", kServer);
}

}  // namespace

Status OpenStore(const Address& interface, int vouched, StoreHandle* handle) {
  const auto store = std::make_shared<Store>(vouched);
  StoreHandle issued = {};
  TRUESUM_TRY(store->Open(interface, &issued));
  const auto serve = [store] { IgnoringExceptions([&] { store->Serve(); }); };
  TRUESUM_TRY(StartThread("truesum store", serve));
  *handle = issued;
  return {};
}

Status CheckIn(const StoreHandle& handle, int rank, int size, const Address& own, double seconds) {
  Frame answer = {};
  return Consult(handle, {Frame::Kind::kCheckIn, rank, size, Frame::BodyOf(own)},
                 SecondsFromNow(seconds), nullptr, &answer);
}

Status AskStore(const StoreHandle& handle, int rank, int size, const KeepWaitingFor& keep_waiting,
                Neighbours* neighbours) {
  // The server need not be a rank, so it must not hold the ranks up for ever.
  const StoreClock::time_point deadline = SecondsFromNow(60);
  Frame answer = {};
  for (int pause_ms = 2;; pause_ms = std::min(2 * pause_ms, 250)) {
    TRUESUM_TRY(Consult(handle, {Frame::Kind::kAsk, rank, size}, deadline, keep_waiting, &answer));
    if (answer.kind != Frame::Kind::kWait) break;
    TRUESUM_TRY(keep_waiting("all ranks to check in"));
    AwaitAny({}, std::chrono::milliseconds(pause_ms));
  }
  if (answer.kind != Frame::Kind::kNeighbours) return Absent(answer.rank);
  *neighbours = answer.BodyAs<Neighbours>();
  return {};
}

void CloseStore(const StoreHandle& handle) {
  Connection connection = Connection::To(handle.server, handle.token);
  connection.Send({Frame::Kind::kClose, 0, 1});
  const StoreClock::time_point deadline = SecondsFromNow(0.2);
  // The server hangs up once it has read the frame.
  while (!connection.Receive() && !connection.closed() && StoreClock::now() < deadline)
    AwaitAny({connection.poll_request()});
}

}  // namespace truesum
