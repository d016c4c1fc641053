#include "plugin/peer/large_window.h"

#include "plugin/base/log.h"
#include "plugin/base/process.h"

namespace truesum {
namespace {

constexpr uint64_t kClosed = uint64_t{1} << 63;

// On a GPU that is nearly full, the program needs what is left more than truesum does.
constexpr size_t kFreeBytesToGrow = size_t{512} << 20;

void LogOutcome(int rank, const Status& outcome) {
  if (!outcome.ok())
    Log(LogLevel::kInfo, rank, "long calls keep the small window: " + outcome.message);
}

}  // namespace

Status FillWindow(Device& device, char* window, size_t bytes) {
  TRUESUM_TRY(device.Fill(window, kEmptyAtomicSlot, bytes));
  return device.AwaitOwnStream(nullptr);
}

LargeWindow::~LargeWindow() {
  closing_ = true;
  if (thread_.joinable()) thread_.join();
}

SharedMemory::Request LargeWindow::Describe(bool optional) {
  SharedMemory::Request request = {team_.device(), plan_.layout.large_window.bytes};
  if (optional && team_.device().FreeBytes() < kFreeBytesToGrow) {
    request.own = {kOutOfGpuMemory,
                   StrFormat("its GPU has less than %zu MiB free", kFreeBytesToGrow >> 20)};
  }
  if (plan_.adds_atomically()) {
    request.fill = [this](char* window) {
      return FillWindow(team_.device(), window, plan_.layout.large_window.bytes);
    };
  }
  return request;
}

Status LargeWindow::Open(Growth growth) {
  Status outcome;
  if (growth == Growth::kAtOnce) {
    TRUESUM_TRY(memory_.Share(team_, Describe(true), &outcome));
    if (outcome.ok()) first_call_ = 0;
  } else {
    TRUESUM_TRY(ledger_.Share(team_, {*host_, sizeof(uint64_t), false}, &outcome));
    requested_ = !outcome.ok();
  }
  LogOutcome(team_.rank(), outcome);
  return {};
}

void LargeWindow::Request() {
  if (std::exchange(requested_, true)) return;
  const auto delay = std::make_shared<ExitDelay>();
  const Status started = StartThread("truesum growth", [this, delay] { Grow(); }, &thread_);
  if (!started.ok()) SharedMemory::Decline(team_, Mesh::Channel::kGrowth, started);
}

void LargeWindow::Grow() {
  static_cast<void>(Catching([&]() -> Status {
    const Device::Scope scope(team_.device(), true);
    SharedMemory::Request request = Describe(true);
    request.channel = Mesh::Channel::kGrowth;
    // A late peer is the waiting kernel's to report, so this wait has no time limit.
    request.keep_waiting = [this](int /*peer*/) {
      return closing_ || ExitDelay::exiting() ? Status{TRUESUM_ABORTED, "closed"}
                                              : team_.failure().Get();
    };
    Status outcome;
    TRUESUM_TRY(memory_.Share(team_, request, &outcome));
    // Every rank has its mappings by now. Pairs with the acquire in Serves.
    if (outcome.ok() && team_.rank() == 0) __atomic_fetch_or(ledger(), kClosed, __ATOMIC_RELEASE);
    LogOutcome(team_.rank(), outcome);
    return {};
  }));
}

bool LargeWindow::Serves(uint64_t call) {
  if (first_call_ != UINT64_MAX || !ledger_.held()) return call >= first_call_;
  uint64_t word = __atomic_load_n(ledger(), __ATOMIC_ACQUIRE);
  while ((word & kClosed) == 0) {
    if (word > call || __atomic_compare_exchange_n(ledger(), &word, call + 1, true,
                                                   __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
      return false;
    }
  }
  first_call_ = word & ~kClosed;
  return call >= first_call_;
}

void LargeWindow::Suspend() {
  // All ranks have made the same calls, so all have started the growth or none has.
  if (thread_.joinable()) thread_.join();
  suspended_ = suspended_ || memory_.held();
  memory_.Release();
}

Status LargeWindow::Resume(Status* outcome) {
  return std::exchange(suspended_, false) ? memory_.Share(team_, Describe(false), outcome)
                                          : Status{};
}

}  // namespace truesum
