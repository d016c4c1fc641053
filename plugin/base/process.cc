#include "plugin/base/process.h"

#include <unistd.h>

#include <climits>
#include <csignal>
#include <filesystem>

namespace truesum {

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

std::string ExpandPath(const std::string& pattern, std::map<std::string, std::string> fields) {
  if (pattern.empty()) return "";
  fields["%p"] = std::to_string(getpid());
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (const auto field = fields.find(pattern.substr(i, 2)); field != fields.end()) {
      path += field->second;
      ++i;
    } else {
      path += pattern[i];
    }
  }
  std::error_code unknown_directory;
  return std::filesystem::current_path(unknown_directory) / path;
}

Status StartThread(const char* name, std::function<void()> body, std::thread* thread) {
  // A new thread inherits its signal mask, so there is no moment at which it could take a signal.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  const Status status = Catching([&] {
    std::thread started([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
    if (thread == nullptr) {
      started.detach();
    } else {
      *thread = std::move(started);
    }
    return Status{};
  });
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (status.ok()) return {};
  return {status.code, "cannot start a thread: " + status.message};
}

int ForkCount() {
  static int forks = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace truesum
