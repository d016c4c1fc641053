#include "tests/support/processes.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace truesum::test {

struct SharedPage {
  std::atomic<int> arrivals;
  std::atomic<bool> failed;
  char message[256];
};

namespace {

constexpr int kSkipped = 77;

// An emulator or a sanitizer needs longer, and says so in TEST_RANK_SECONDS.
unsigned LimitSeconds() {
  const char* seconds = std::getenv("TEST_RANK_SECONDS");
  return seconds == nullptr ? 60 : std::stoi(seconds);
}

void Apply(std::string setting, int rank) {
  if (std::isdigit(setting[0]) != 0) {
    if (std::stoi(setting) != rank) return;
    setting.erase(0, setting.find(':') + 1);
  }
  const size_t equals = setting.find('=');
  const std::string name = setting.substr(0, equals);
  if (equals + 1 == setting.size()) {
    unsetenv(name.c_str());
  } else {
    setenv(name.c_str(), setting.c_str() + equals + 1, 1);
  }
}

void Report(const Process& process, const std::function<void(const Process&)>& body) {
  SCOPED_TRACE("rank " + std::to_string(process.rank));
  try {
    body(process);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
    process.shared->failed = true;
  }
}

std::string Contents(std::FILE* file) {
  std::string text;
  if (std::fseek(file, 0, SEEK_SET) != 0) throw std::runtime_error("cannot read a rank's log");
  for (int byte = 0; (byte = std::fgetc(file)) != EOF;) text += static_cast<char>(byte);
  return text;
}

void SkipTest(const std::string& log) { GTEST_SKIP() << log.substr(log.rfind('\n') + 1); }

}  // namespace

void Process::Barrier() const {
  const int target = (shared->arrivals++ / size + 1) * size;
  while (shared->arrivals < target) {
    if (shared->failed) throw std::runtime_error("another rank failed");
    usleep(200);
  }
}

void Process::Broadcast(void* data, size_t bytes) const {
  if (rank == 0) std::memcpy(shared->message, data, bytes);
  Barrier();
  std::memcpy(data, shared->message, bytes);
  Barrier();
}

void Process::Vanish() {
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

void Process::Skip(const char* reason) {
  std::fputs(reason, stderr);
  _exit(kSkipped);
}

std::vector<std::string> RunProcesses(int size, const std::vector<std::string>& settings,
                                      const std::function<void(const Process&)>& body, int killed) {
  void* page =
      mmap(nullptr, sizeof(SharedPage), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* shared = new (page) SharedPage{};
  std::vector<std::pair<pid_t, std::FILE*>> children;
  std::fflush(nullptr);
  for (int rank = 0; rank < size; ++rank) {
    std::FILE* log = std::tmpfile();
    const pid_t child = log != nullptr ? fork() : -1;
    if (child < 0) throw std::runtime_error("cannot start a rank");
    if (child == 0) {
      alarm(LimitSeconds());
      dup2(fileno(log), STDERR_FILENO);
      for (const std::string& setting : settings) Apply(setting, rank);
      Report({rank, size, shared}, body);
      std::exit(testing::Test::HasFailure() ? 1 : 0);
    }
    children.emplace_back(child, log);
  }
  std::vector<std::string> logs;
  int skipped = 0;
  // In rank order, so that rank 0 must notice a death that nobody has reaped.
  for (const auto& [child, log] : children) {
    const int rank = static_cast<int>(logs.size());
    int status = 0;
    waitpid(child, &status, 0);
    logs.push_back(Contents(log));
    std::fclose(log);
    if (WIFEXITED(status) && WEXITSTATUS(status) == kSkipped) {
      ++skipped;
    } else if (status != W_EXITCODE(0, rank == killed ? SIGKILL : 0)) {
      ADD_FAILURE() << "rank " << rank << " ended with wait status " << status << ", and wrote:\n"
                    << logs.back();
    }
  }
  munmap(page, sizeof(SharedPage));
  if (skipped == size) SkipTest(logs[0]);
  EXPECT_TRUE(skipped == 0 || skipped == size) << "only some ranks skipped";
  return logs;
}

}  // namespace truesum::test
