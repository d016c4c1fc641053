#include "plugin/nccl/calls/continuation.h"

#include <thread>

#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {
namespace {

void Run(const Library& nccl, const Continuation& continuation, const Status& status,
         bool blocking) noexcept {
  const Inside guard(nccl);
  static_cast<void>(Catching([&] {
    continuation.work(status);
    return Status{};
  }));
  if (!blocking) continuation.owner->lifecycle.AddBackgroundThreads(-1);
}

}  // namespace

void RunContinuations(const Library& nccl, const std::vector<Continuation>& continuations,
                      ncclResult_t result) {
  std::vector<std::thread> threads(continuations.size());
  for (size_t i = 0; i < continuations.size(); ++i) {
    const Continuation& continuation = continuations[i];
    const bool blocking = continuation.owner->config.blocking ||
                          (continuation.done_on_success && result == ncclSuccess);
    if (!blocking) continuation.owner->lifecycle.AddBackgroundThreads(1);
    Status status = Failed(result) ? WithResult(result, "NCCL has failed") : Status{};
    if (status.ok() && (!blocking || i + 1 < continuations.size())) {
      status = StartThread(
          "truesum set-up",
          [&nccl, continuation, blocking] { Run(nccl, continuation, {}, blocking); },
          blocking ? &threads[i] : nullptr);
      if (status.ok()) continue;
    }
    Run(nccl, continuation, status, blocking);
  }
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
}

}  // namespace truesum::nccl
