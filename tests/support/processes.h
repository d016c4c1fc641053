// Ranks as forked processes, for tests in which settings differ, ranks die, or output matters. The
// parent must not have used truesum, NCCL or CUDA.

#ifndef TRUESUM_TESTS_SUPPORT_PROCESSES_H_
#define TRUESUM_TESTS_SUPPORT_PROCESSES_H_

#include <functional>
#include <string>
#include <vector>

namespace truesum::test {

struct SharedPage;

struct Process {
  void Barrier() const;
  // Gives every process rank 0's bytes, of which there are at most 256.
  void Broadcast(void* data, size_t bytes) const;
  // Ends the process as a crash would: no destructor or exit handler runs.
  [[noreturn]] static void Vanish();
  // Skips the test. All processes must call it.
  [[noreturn]] static void Skip(const char* reason = "needs a GPU");

  int rank;
  int size;
  SharedPage* shared;
};

// Runs `body` in `size` processes, which then call exit(). A failure in any fails the test. Gives
// what each wrote to standard error. `settings` holds "NAME=value" for all ranks, or "1:NAME=value"
// for rank 1. An empty value removes the variable. The rank `killed`, if any, must end by SIGKILL.
std::vector<std::string> RunProcesses(int size, const std::vector<std::string>& settings,
                                      const std::function<void(const Process&)>& body,
                                      int killed = -1);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_PROCESSES_H_
