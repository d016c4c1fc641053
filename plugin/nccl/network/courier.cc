#include "plugin/nccl/network/courier.h"

#include <algorithm>
#include <cstring>

#include "plugin/base/poll.h"
#include "plugin/report/counters.h"

namespace truesum::nccl {
namespace {

static_assert(Mailbox::kMostBytes <= kLongestParcel);

// Its number lacks kNumbered, so no piece has it.
constexpr uint64_t kGreetingTag = 0;

uint64_t TagOf(const Mailbox::Request& request) {
  return uint64_t{request.number} << 32 | request.offset;
}

}  // namespace

Courier::~Courier() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

Status Courier::Start() {
  TRUESUM_TRY(team_.device().AllocatePinned(sizeof(Mailbox), &mailbox_));
  const Token& token = tree_->token();
  return parcels_.Listen(tree_->addresses()[team_.rank()], {Mix(token[0], 1), Mix(token[1], 1)});
}

Status Courier::Open(const Bootstrap& bootstrap, const std::vector<int>& clients,
                     Status* obstacle) {
  struct Report {
    PackedStatus status;
    Address address;
  };
  const Status started = Catching([&] { return Start(); });
  const Report mine = {PackedStatus::Of(started), parcels_.address()};
  std::vector<Report> all(team_.size());
  TRUESUM_TRY(bootstrap.allgather(&mine, all.data(), sizeof mine));
  *obstacle = FirstFailure(all);
  if (!obstacle->ok()) return {};

  std::vector<Address> addresses(all.size());
  std::transform(all.begin(), all.end(), addresses.begin(), std::mem_fn(&Report::address));
  parcels_.SetAddresses(std::move(addresses));
  const size_t own = std::find(clients.begin(), clients.end(), team_.rank()) - clients.begin();
  for (size_t n = 1; n < clients.size(); ++n)
    parcels_.Send(clients[(own + n) % clients.size()], kGreetingTag, {});
  TRUESUM_TRY(Agree(StartThread(
                        "truesum overflow", [this] { Run(); }, &thread_),
                    team_.size(), bootstrap.allgather, obstacle));
  if (!obstacle->ok()) return {};

  const KeepWaitingFor timeout = team_.TimedWait();
  Status waiting;
  PollUntil([&] {
    waiting = bootstrap.CheckNobodyLeft();
    if (waiting.ok()) waiting = timeout("the other nodes to answer over TCP");
    return greeted_ || greeting_failure_.is_set() || !waiting.ok();
  });
  TRUESUM_TRY(waiting);
  return Agree(greeting_failure_.Get(), team_.size(), bootstrap.allgather, obstacle);
}

void Courier::Serve(std::shared_ptr<const Progress> progress) {
  progress_ = std::move(progress);
  serving_ = true;
}

// No kernel can wake a thread, so this one polls, and more often after a request.
void Courier::Run() {
  while (!stopping_ && !team_.failure().is_set()) {
    const Status status = Catching([&]() -> Status {
      const bool busy = Parcels::Clock::now() < busy_until_;
      AwaitAny(parcels_.poll_requests(), std::chrono::microseconds(busy ? 20 : 4000));
      return Tend();
    });
    static_cast<void>((serving_ ? team_.failure() : greeting_failure_).Set(status));
  }
}

Status Courier::Tend() {
  // A rank that has died is better named by the tree, which takes up to 30 s.
  TRUESUM_TRY(parcels_.Poll(std::chrono::seconds(serving_ ? 60 : 2)));
  greeted_ = greeted_ || parcels_.delivered();
  if (!serving_) return {};
  TRUESUM_TRY(lengths_.Poll());

  // A parcel whose receipt was lost may come again after it has been used.
  const uint32_t summed = __atomic_load_n(&progress_->counts.summed, __ATOMIC_ACQUIRE);
  parcels_.Drop([&](uint64_t tag) {
    return tag == kGreetingTag || static_cast<int32_t>(((tag >> 32) - summed) << 1) <= 0;
  });

  // These two pair with the release and the acquire of Overflow::Ask.
  const uint32_t asked = __atomic_load_n(&mailbox()->asked, __ATOMIC_ACQUIRE);
  if (asked == mailbox()->answered) return {};
  bool done = true;
  TRUESUM_TRY(CarryOut(mailbox()->request, &done));
  if (!done) return {};
  __atomic_store_n(&mailbox()->answered, asked, __ATOMIC_RELEASE);
  busy_until_ = Parcels::Clock::now() + std::chrono::milliseconds(50);
  return {};
}

Status Courier::CarryOut(const Mailbox::Request& request, bool* done) {
  auto* data = reinterpret_cast<char*>(mailbox()->data);
  if (request.kind == Mailbox::Request::Kind::kSend) {
    parcels_.Send(request.peer, TagOf(request), {data, request.bytes});
    counters.overflow.calls += request.offset == 0 ? 1 : 0;
    counters.overflow.bytes += request.bytes;
  } else if (request.kind == Mailbox::Request::Kind::kFlush) {
    *done = parcels_.delivered();
    if (*done) lengths_.NoteOverflow(request.type, request.needed_bits, request.number);
  } else {
    const std::optional<std::string> body = parcels_.Take(request.peer, TagOf(request));
    if (!body || body->size() != request.bytes) return PeerLost("rank {} gave up", request.peer);
    body->copy(data, request.bytes);
  }
  return {};
}

}  // namespace truesum::nccl
