// The double's communicators and groups, after NCCL's group.cc: every call queues work on its
// thread's group, and the outermost end runs it.

#ifndef TRUESUM_TESTS_FAKE_NCCL_CORE_H_
#define TRUESUM_TESTS_FAKE_NCCL_CORE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tests/fake_nccl/fake_nccl.h"
#include "tests/fake_nccl/transport.h"

namespace fake_nccl {

struct Scalar {
  ncclDataType_t type;
  const char* address;  // If it is "on the device", it is read when the collective runs.
  std::string bytes;
};

}  // namespace fake_nccl

struct ncclComm {
  static constexpr uint64_t kMagic = 0x6d6d6f636c63636e;

  uint64_t magic = kMagic;
  std::shared_ptr<ncclComm> self;  // The program's reference. Running work holds another.
  std::string id;
  int rank = 0;
  int size = 0;
  int children = 0;
  bool blocking = true;
  std::atomic<bool> finalized{false};
  std::atomic<bool> revoked{false};
  std::atomic<bool> suspended{false};
  std::atomic<bool> aborted{false};
  std::atomic<ncclResult_t> state{ncclSuccess};
  std::vector<std::optional<fake_nccl::Scalar>> scalars;  // Of the pre-multiplied sums.
  std::mutex running;                                     // Held while work uses the transport.
  fake_nccl::Transport transport{aborted};
};

// Gives a function defined as pncclX its public name, weak as in NCCL.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FAKE_NCCL_ALIAS(name) \
  extern "C" decltype(p##name) name __attribute__((weak, alias("p" #name)))
// NOLINTEND(bugprone-macro-parentheses)

namespace fake_nccl {

struct Transfer {
  const void* source;  // Null for a receive.
  void* destination;
  size_t bytes;
  int peer;
};

// What a group holds for one communicator. Tasks run in order, then all transfers at once.
struct Work {
  std::shared_ptr<ncclComm> comm;
  std::vector<std::function<void()>> tasks;
  std::vector<Transfer> transfers;
  bool on_own_thread = false;  // As NCCL runs set-up and tear-down.
  bool ends_comm = false;
};

// Counts a call of the public function `function`, and runs `body` unless a failure is injected.
ncclResult_t Call(const char* function, const std::function<void()>& body);

// The same inside a group of its own, which an error drops along with any enclosing one.
ncclResult_t GroupedCall(const char* function, const std::function<void()>& body);

// What NCCL returns from split, shrink, grow and window registration: a success even while the
// communicator is in progress and the result is still to be written.
inline ncclResult_t Started(ncclResult_t result) {
  return result == ncclInProgress ? ncclSuccess : result;
}

int Setting(const char* variable, int usual);

// The current group's work for `comm`.
Work& WorkFor(ncclComm_t comm);

void Require(bool condition, const std::string& otherwise,
             ncclResult_t result = ncclInvalidArgument);
void RequireComm(ncclComm_t comm);

// Throws if `comm` has failed or its last operation is still in progress.
void RequireReady(ncclComm_t comm);

}  // namespace fake_nccl

#endif  // TRUESUM_TESTS_FAKE_NCCL_CORE_H_
