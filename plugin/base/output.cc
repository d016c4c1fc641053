#include "plugin/base/output.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>

namespace truesum {
namespace {

// A write to a closed pipe, or past the limit on a file's size, sends its thread a fatal signal.
class HeldWriteSignals {
 public:
  HeldWriteSignals() {
    sigemptyset(&held_);
    sigaddset(&held_, SIGPIPE);
    sigaddset(&held_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &held_, &previous_);
  }
  ~HeldWriteSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }
  HeldWriteSignals(const HeldWriteSignals&) = delete;
  HeldWriteSignals& operator=(const HeldWriteSignals&) = delete;

  void Discard() const {
    const timespec at_once = {};
    sigtimedwait(&held_, nullptr, &at_once);
  }

 private:
  sigset_t held_;
  sigset_t previous_;
};

}  // namespace

Status WriteAll(int descriptor, std::string_view text, const std::string& name) {
  constexpr int kPatienceMilliseconds = 1000;
  const HeldWriteSignals signals;
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room = {descriptor, POLLOUT, 0};
      if (poll(&room, 1, kPatienceMilliseconds) <= 0)
        return {TRUESUM_SYSTEM_ERROR, "writing " + name + " failed: its reader takes no more"};
    } else if (errno != EINTR) {
      const bool signalled = errno == EPIPE || errno == EFBIG;
      Status failure = SystemError("writing " + name);
      if (signalled) signals.Discard();
      return failure;
    }
  }
  return {};
}

}  // namespace truesum
