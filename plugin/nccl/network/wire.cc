#include "plugin/nccl/network/wire.h"

#include <algorithm>
#include <future>

#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {

// Nothing can safely interrupt NCCL while it creates or connects a blocking communicator, and one
// that does not block starts a thread for every group. So set-up has a thread, which the wire may
// leave behind. Both hold this, and the last to let go of it ends the communicator.
struct Wire::Line {
  Line(const Library& library, std::shared_ptr<Device> own_device, std::vector<int> ranks)
      : nccl(library), device(std::move(own_device)), circle(std::move(ranks)) {}
  ~Line() { End(nccl.ncclCommAbort); }
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  int IndexOf(int rank) const {
    return static_cast<int>(std::lower_bound(circle.begin(), circle.end(), rank) - circle.begin());
  }

  Status State(ncclResult_t* state) {
    const Inside guard(nccl);
    const std::lock_guard lock(mutex);
    if (comm == nullptr) return Stopped();
    *state = StateOf(nccl, comm);
    return {};
  }

  Status Complete(ncclResult_t result, const char* what) {
    return Completed(nccl, result, what, [this](ncclResult_t* state) { return State(state); });
  }

  Status Transfer(const std::vector<Packet>& packets, void* stream) {
    const std::lock_guard in_group(launching);
    auto* queue = static_cast<cudaStream_t>(stream);
    {
      const std::lock_guard lock(mutex);
      if (comm == nullptr) return Stopped();
      TRUESUM_TRY(FromResult(nccl, nccl.ncclGroupStart(), "ncclGroupStart"));
      // A failure among these fails the group's end too.
      for (const auto& [data, bytes, peer, outgoing] : packets) {
        if (outgoing) {
          nccl.ncclSend(data, bytes, ncclUint8, IndexOf(peer), comm, queue);
        } else {
          nccl.ncclRecv(data, bytes, ncclUint8, IndexOf(peer), comm, queue);
        }
      }
    }
    return Complete(nccl.ncclGroupEnd(), "sending through NCCL");
  }

  void End(decltype(&ncclCommAbort) end) {
    std::unique_lock lock(mutex);
    ncclComm_t ending = std::exchange(comm, nullptr);
    lock.unlock();
    if (ending == nullptr) return;
    const Inside guard(nccl);
    const Device::Scope scope(*device, true);
    end(ending);
  }

  // Runs `work` on a thread that holds the line for as long as it takes.
  static std::future<Status> InBackground(const std::shared_ptr<Line>& line,
                                          std::function<Status(Line&)> work) {
    const auto result = std::make_shared<std::promise<Status>>();
    std::future<Status> future = result->get_future();
    const Status started = StartThread("truesum wire", [line, result, work = std::move(work)] {
      const Inside guard(line->nccl);
      const Device::Scope scope(*line->device, true);
      result->set_value(Catching([&] { return work(*line); }));
    });
    if (!started.ok()) result->set_value(started);
    return future;
  }

  const Library& nccl;
  const std::shared_ptr<Device> device;
  const std::vector<int> circle;
  Memory memory;
  std::timed_mutex launching;  // Held during a group.
  std::mutex mutex;            // Guards `comm`, and is never held during a wait.
  ncclComm_t comm = nullptr;
};

namespace {

constexpr std::chrono::milliseconds kGroupTime(100);

// Waits for a result for so many hundredths of a second, or until the patience ends.
Status AwaitBriefly(const std::future<Status>& result, const Patience& patience, int hundredths,
                    bool* done) {
  for (; hundredths > 0 && !*done; --hundredths) {
    TRUESUM_TRY(patience.KeepWaitingFor("NCCL to connect the ranks"));
    *done = result.wait_for(std::chrono::milliseconds(10)) == std::future_status::ready;
  }
  return {};
}

}  // namespace

// NCCL leaves the other ranks waiting if one of them fails, so they ask each other every second.
Status Wire::Create(const Allgather& allgather, Status* obstacle) {
  struct Report {
    PackedStatus status;
    ncclUniqueId id;
    bool done;
  } mine = {};
  static_assert(sizeof mine <= sizeof(Member));
  std::vector<Report> all(team_.size());
  const auto exchange = [&]() -> Status {
    TRUESUM_TRY(allgather(&mine, all.data(), sizeof mine));
    std::vector<PackedStatus> statuses(all.size());
    std::transform(all.begin(), all.end(), statuses.begin(), [](auto& one) { return one.status; });
    *obstacle = FirstFailure(statuses);
    return {};
  };
  const int leader = line_->circle[0];
  if (team_.rank() == leader)
    mine.status =
        PackedStatus::Of(FromResult(nccl_, nccl_.ncclGetUniqueId(&mine.id), "ncclGetUniqueId"));
  TRUESUM_TRY(exchange());
  if (!obstacle->ok()) return {};

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  const int64_t max_blocks = team_.membership().facts().max_blocks;
  if (max_blocks != kUnset) config.maxCTAs = static_cast<int>(std::min<int64_t>(max_blocks, 64));
  if (!team_.settings().graph_mixing) config.graphUsageMode = 1;
  std::future<Status> created = Line::InBackground(
      line_, [config, id = all[leader].id, rank = team_.rank()](Line& line) mutable {
        ncclComm_t comm = nullptr;
        const ncclResult_t result = line.nccl.ncclCommInitRankConfig(
            &comm, static_cast<int>(line.circle.size()), id, line.IndexOf(rank), &config);
        if (!Failed(result)) line.comm = comm;
        return line.Complete(result, "making a communicator for the sums");
      });
  const Patience patience(team_.settings(), team_.failure(), team_.rank());
  do {
    TRUESUM_TRY(AwaitBriefly(created, patience, 100, &mine.done));
    if (mine.done && created.valid()) mine.status = PackedStatus::Of(created.get());
    TRUESUM_TRY(exchange());
  } while (obstacle->ok() &&
           !std::all_of(all.begin(), all.end(), [](const Report& one) { return one.done; }));
  return {};
}

Status Wire::Open(std::vector<int> circle, const Allgather& allgather,
                  const std::vector<Packet>& packets, const Memory& memory, uint32_t* stop,
                  Status* obstacle) {
  line_ = std::make_shared<Line>(nccl_, team_.shared_device(), std::move(circle));
  line_->memory = memory;
  TRUESUM_TRY(Create(allgather, obstacle));
  if (!obstacle->ok()) return {};

  std::future<Status> connected = Line::InBackground(
      line_, [packets](Line& line) { return line.Transfer(packets, line.device->own_stream()); });
  const Patience patience(team_.settings(), team_.failure(), team_.rank());
  bool done = false;
  TRUESUM_TRY(AwaitBriefly(connected, patience, INT32_MAX, &done));
  // The peers may be waiting in NCCL, so no agreement could follow a failure here.
  TRUESUM_TRY(connected.get());
  TRUESUM_TRY(team_.device().AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(patience.KeepWaitingFor("NCCL to connect the ranks"));
    return status();
  }));
  line_->memory.reset();
  open_ = true;
  team_.failure().Listen(this, [this, stop](const Status& /*cause*/) {
    __atomic_store_n(stop, 1, __ATOMIC_SEQ_CST);
    StartAbort();
  });
  return {};
}

// Aborting waits for the GPU, and for any graph that holds the communicator.
void Wire::StartAbort() {
  const auto abort = [this] {
    // A thread that NCCL has blocked leaves its group only through the abort, so this is bounded.
    const std::unique_lock lock(line_->launching, std::chrono::system_clock::now() + kGroupTime);
    line_->End(nccl_.ncclCommAbort);
  };
  static_cast<void>(StartThread("truesum abort", abort, &aborter_));
}

Wire::~Wire() {
  team_.failure().Unlisten(this);
  if (aborter_.joinable()) aborter_.join();
  // Unlike an abort, this lets out what finished kernels have left for the network.
  if (open_ && team_.failure().Get().ok()) line_->End(nccl_.ncclCommDestroy);
}

Status Wire::Transfer(const std::vector<Packet>& packets, void* stream) {
  TRUESUM_TRY(team_.failure().Get());
  return line_->Transfer(packets, stream);
}

Status Wire::status() {
  ncclResult_t state = ncclSuccess;
  if (!line_->State(&state).ok() || state == ncclInProgress) return {};
  return FromResult(nccl_, state, "sending through NCCL");
}

}  // namespace truesum::nccl
