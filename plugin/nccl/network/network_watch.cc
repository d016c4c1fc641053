#include "plugin/nccl/network/network_watch.h"

#include <algorithm>
#include <cstring>

#include "plugin/base/poll.h"
#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {
namespace {

template <class Word>
Word Acquire(const Word& word) {
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}

bool SameCall(const Signature& a, const Signature& b) { return memcmp(&a, &b, sizeof a) == 0; }

// A leader is late if any rank of its node is.
std::string Suspects(Rails::Node node) {
  std::sort(node.begin(), node.end());
  std::string text = node.size() == 1 ? "rank" : "one of ranks";
  for (const int rank : node) text += fmt::format("{} {}", rank == node[0] ? "" : ",", rank);
  return text;
}

}  // namespace

NetworkWatch::NetworkWatch(Team& team, const Bootstrap& bootstrap, const Rails& rails,
                           PrivateComm& private_comm, Executor* node, Progress* progress)
    : team_(team),
      bootstrap_(bootstrap),
      rails_(rails),
      private_comm_(private_comm),
      node_(node),
      progress_(progress) {}

bool NetworkWatch::IsWellFormed(const RowHeader& header) const {
  return header.leader >= 0 && header.leader < team_.size() &&
         truesum::IsWellFormed(header.signature);
}

Status NetworkWatch::WithCulprit(const Status& error) const {
  if (ToResult(error) != ncclRemoteError && ToResult(error) != ncclSystemError) return error;
  // The news may be a little slower than NCCL's own sockets.
  std::optional<Departure> news;
  PollUntil([&] { return team_.failure().is_set() || (news = bootstrap_.departure()); },
            std::chrono::milliseconds(200));
  return news ? Status{error.code, Both(news->AsFailure().message, error.message)} : error;
}

Status NetworkWatch::CheckKernels() const {
  if (Acquire(progress_->troubled) == 0) return {};
  const RowHeader& theirs = progress_->theirs;
  if (!IsWellFormed(theirs)) {
    return Mismatch(
        "ranks disagree: another node has sent what belongs to no call; do all ranks make "
        "the same calls, in the same groups?");
  }
  if (!SameCall(progress_->mine, theirs.signature))
    return Disagreement(team_.rank(), progress_->mine, theirs.leader, theirs.signature);
  return PeerLost("rank {} gave up", theirs.leader);
}

void NetworkWatch::Poll() {
  if (node_ != nullptr) node_->Poll();
  if (team_.failure().Set(CheckKernels()).ok())
    static_cast<void>(team_.failure().Set(WithCulprit(private_comm_.status())));
}

// NCCL's kernel does not tell whom it waits for, but the headers that have arrived do. They also
// show a disagreement on the count, which keeps that kernel from ever ending.
std::string NetworkWatch::FindLateRanks(const Progress::Awaited& awaited) {
  std::vector<const void*> first_rows;
  int64_t row = 0;
  for (const Rails::Node& node : rails_.nodes()) {
    first_rows.push_back(awaited.rows + row * awaited.stride);
    row += awaited.kind == RowKind::kAddends ? static_cast<int64_t>(node.size()) : 1;
  }
  std::vector<RowHeader> headers(first_rows.size());
  const Device::Scope scope(team_.device(), true);
  if (!team_.device().Peek(first_rows, sizeof(RowHeader), headers.data()).ok()) return "";
  const RowHeader& mine = headers[rails_.PlaceOf(team_.rank()).node];
  // The piece may have ended meanwhile.
  if (mine.number != (awaited.number | kNumbered)) return "";
  std::string late;
  for (int node = 0; node < static_cast<int>(headers.size()); ++node) {
    const RowHeader& theirs = headers[node];
    if (theirs.number != mine.number || theirs.leader != rails_.LeaderOf(team_.rank(), node)) {
      if (late.empty()) late = Suspects(rails_.nodes()[node]);
    } else if (!SameCall(mine.signature, theirs.signature)) {
      // A header may be caught half written, so this must show twice.
      if (std::exchange(disputed_, awaited.number) != awaited.number) break;
      static_cast<void>(team_.failure().Set(
          Disagreement(team_.rank(), mine.signature, theirs.leader, theirs.signature)));
    }
  }
  return late;
}

// Reading the GPU's memory may wait, so that has a thread.
void NetworkWatch::LookAtRows() {
  using std::chrono_literals::operator""ms;
  if (looking_.valid()) {
    if (looking_.wait_for(0ms) == std::future_status::ready) late_ = looking_.get();
    return;
  }
  const Clock::time_point now = Clock::now();
  if (now - moved_ < 200ms || now - looked_ < std::min<Clock::duration>((now - moved_) / 2, 5000ms))
    return;
  looked_ = now;
  for (const Progress::Awaited& awaited : progress_->awaited) {
    if (awaited.number != seen_.summed + 1 || awaited.rows == nullptr) continue;
    looking_ = std::async(std::launch::async, [this, awaited] { return FindLateRanks(awaited); });
  }
}

void NetworkWatch::Tick() {
  Poll();
  const Counts& live = progress_->counts;
  const Counts counts = {Acquire(live.scattered), Acquire(live.summed), Acquire(live.ended)};
  const bool moved = memcmp(&counts, &seen_, sizeof counts) != 0;
  // A link of the tree may close while NCCL's own network works on. Sums that keep ending long
  // afterwards show that nobody has gone.
  constexpr uint32_t kPiecesToDisprove = 16;
  const std::optional<Departure> news =
      ended_after_departure_ < kPiecesToDisprove ? bootstrap_.departure() : std::nullopt;
  if (news && Clock::now() - news->learnt > std::chrono::seconds(30))
    ended_after_departure_ += counts.ended - seen_.ended;
  seen_ = counts;
  if (moved || counts.ended == counts.scattered || !team_.failure().Get().ok()) {
    moved_ = Clock::now();
    late_.clear();
    return;
  }
  LookAtRows();

  // The node's Watch knows more of a wait within the node, and so gets a head start.
  const double seconds = std::chrono::duration<double>(Clock::now() - moved_).count() - 0.3;
  // A rank that has done its part may leave while the others finish theirs.
  const bool lost = news && seconds >= (news->gave_up ? 2 : 10);
  timeout_.Check({0, late_.empty() ? "the sums of other nodes" : late_, seconds, true,
                  lost ? news : std::nullopt});
}

}  // namespace truesum::nccl
