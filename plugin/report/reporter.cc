#include "plugin/report/reporter.h"

#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>

#include "plugin/base/descriptor.h"
#include "plugin/base/log.h"
#include "plugin/base/process.h"
#include "plugin/base/socket_descriptor.h"
#include "plugin/report/forwarded_share.h"
#include "plugin/report/job_rank.h"
#include "plugin/report/summary.h"
#include "plugin/report/summary_file.h"

namespace truesum {
namespace {

constexpr useconds_t kWritePeriodMicroseconds = 100'000;

// `truesum run` tells the user if no rank ever does this. It stops listening after the first.
void TellWitness(const std::string& name) {
  const AbstractAddress address(name);
  const Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sendto(sender.number(), "", 1, MSG_NOSIGNAL, address.get(), address.bytes());
}

class Reporter {
 public:
  // A forked child has its parent's counts, so it reports nothing.
  bool in_own_process() const { return forks_ == ForkCount(); }

  void AddTeam() { ++teams_; }

  void RemoveTeam() {
    if (--teams_ == 0) TellShare();
    Write(false);
  }

  void AddRank(int rank, int size, int ordinal) {
    {
      const std::lock_guard lock(rank_mutex_);
      if (rank_ < 0 && !settings_.witness.empty()) TellWitness(settings_.witness);
      job_rank_.Add(rank, size, ordinal);
      rank_ = job_rank_.Get();
    }
    FlushLog();
    Note(true);
  }

  void Note(bool chosen) {
    std::atomic<int>& writes = chosen ? chosen_writes_ : other_writes_;
    if (keeps_file_ && writes.load(std::memory_order_relaxed) <= kPromptWrites)
      WritePromptly(writes);
  }

  void End() {
    TellShare();
    Write(true);
    FlushLog();
  }

 private:
  void TellShare() {
    const std::lock_guard lock(rank_mutex_);
    if (rank_ == 0 && !told_share_ && Computes(settings_.shared.mode))
      told_share_ = LogForwardedShare(rank_);
  }

  // Returns whether later writes are still wanted.
  bool Write(bool last) noexcept {
    if (settings_.summary == SummaryFormat::kOff || (!last && !keeps_file_)) return false;
    const std::lock_guard lock(mutex_);
    if (ended_ || rank_ < 0) return !ended_;
    ended_ = last;
    IgnoringExceptions([&] {
      const std::string text = RenderSummary(settings_, rank_);
      const Status status = keeps_file_ ? file_.Write(text, last) : Status{};
      if (!status.ok()) LogOnce(LogLevel::kWarn, rank_, "the summary: " + status.message);
      file_failed_ = !status.ok();
      if (last && (!keeps_file_ || !status.ok())) fputs(text.c_str(), stderr);
    });
    return !last;
  }

  [[gnu::noinline]] void WritePromptly(std::atomic<int>& writes) {
    if (!in_own_process()) return;
    // A write that fails may have waited, so the program's calls leave the next try to the thread.
    if (!file_failed_) Write(false);
    if ((writes++ != kPromptWrites && !file_failed_) || has_thread_.exchange(true)) return;
    const Status started = StartThread("truesum summary", [this] {
      while (usleep(kWritePeriodMicroseconds), Write(false)) {
      }
    });
    if (!started.ok())
      Log(LogLevel::kWarn, rank_, "the summary waits for exit: " + started.message);
  }

  const Settings& settings_ = GlobalSettings();
  const bool keeps_file_ =
      settings_.summary != SummaryFormat::kOff && !settings_.summary_file.empty();
  const int forks_ = ForkCount();
  std::atomic<int> teams_{0};

  std::mutex rank_mutex_;
  JobRank job_rank_{settings_};
  std::atomic<int> rank_{-1};
  bool told_share_ = false;

  std::atomic<int> chosen_writes_{0};
  // These must not use up the prompt writes of the sums that matter more.
  std::atomic<int> other_writes_{0};
  std::atomic<bool> has_thread_{false};
  std::atomic<bool> file_failed_{false};
  std::mutex mutex_;
  SummaryFile file_{settings_.summary_file};
  bool ended_ = false;
};

std::atomic<bool> in_use{false};

Reporter& TheReporter() {
  static auto* reporter = (in_use = true, new Reporter);
  return *reporter;
}

// This is for the callers that are destructors.
void CallInOwnProcess(void (Reporter::*method)()) noexcept {
  IgnoringExceptions([&] {
    if (TheReporter().in_own_process()) (TheReporter().*method)();
  });
}

__attribute__((destructor)) void ReportAtExit() {
  if (in_use) CallInOwnProcess(&Reporter::End);
}

}  // namespace

void NoteTeamCreated() { TheReporter().AddTeam(); }

void NoteTeamClosed() { CallInOwnProcess(&Reporter::RemoveTeam); }

void NoteRank(int rank, int size, int ordinal) {
  if (TheReporter().in_own_process()) TheReporter().AddRank(rank, size, ordinal);
}

void NoteActivity() { TheReporter().Note(true); }

void NoteOtherActivity() { TheReporter().Note(false); }

}  // namespace truesum
