#include "tests/fake_nccl/core.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <string_view>
#include <thread>
#include <utility>

namespace fake_nccl {
namespace {

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::deque<Work> works;
};

struct Injection {
  const char* function = "";
  int skip = 0;
  ncclResult_t result = ncclSuccess;
  int delay_milliseconds = 0;
};

struct Records {
  std::mutex mutex;
  std::map<std::string_view, uint64_t> calls;
  std::string last_error;  // For the process, as in NCCL.
};

thread_local Group group;
thread_local Injection injection;

// Never destroyed, since programs call NCCL from exit handlers.
Records& TheRecords() {
  static auto* records = new Records;
  return *records;
}

ncclResult_t Catching(const std::function<void()>& body) {
  try {
    body();
    return ncclSuccess;
  } catch (const Failure& failure) {
    const std::lock_guard lock(TheRecords().mutex);
    TheRecords().last_error = failure.what();
    return failure.result;
  } catch (const Aborted&) {
    return ncclSuccess;  // An aborted kernel just ends.
  }
}

void RunTransfers(Transport& transport, std::vector<Transfer> open) {
  for (const Transfer& transfer : open) {
    if (transfer.source == nullptr) continue;
    transport.Post(transfer.peer, kPointToPoint,
                   {static_cast<const char*>(transfer.source), transfer.bytes});
  }
  while (!open.empty()) {
    const auto ready = std::find_if(open.begin(), open.end(), [&](const Transfer& transfer) {
      return transport.Has(transfer.peer, transfer.source != nullptr ? kReceipt : kPointToPoint);
    });
    if (ready == open.end()) {
      transport.Progress(open.front().peer);
      continue;
    }
    if (ready->source != nullptr) {
      transport.Take(ready->peer, kReceipt);
    } else {
      const std::string message = transport.Take(ready->peer, kPointToPoint);
      Require(message.size() == ready->bytes, "a send and its receive differ in size",
              ncclInvalidUsage);
      message.copy(static_cast<char*>(ready->destination), message.size());
      transport.Post(ready->peer, kReceipt, "");
    }
    open.erase(ready);
  }
  transport.Flush();
}

ncclResult_t Run(const Work& work) {
  const std::lock_guard lock(work.comm->running);
  const ncclResult_t result = Catching([&] {
    for (const auto& task : work.tasks) task();
    if (!work.transfers.empty()) RunTransfers(work.comm->transport, work.transfers);
  });
  if (result == ncclRemoteError) work.comm->state = result;
  return result;
}

// Communicators run side by side, as their kernels do, so one thread can drive several ranks.
ncclResult_t RunAll(const std::deque<Work>& works) {
  if (works.size() == 1 && !works[0].on_own_thread) return Run(works[0]);
  std::atomic<ncclResult_t> result{ncclSuccess};
  std::vector<std::thread> threads;
  threads.reserve(works.size());
  for (const Work& work : works) {
    threads.emplace_back([&] {
      const ncclResult_t own = Run(work);
      if (own != ncclSuccess) result = own;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return result;
}

void PublishState(const std::deque<Work>& works, ncclResult_t state) {
  for (const Work& work : works) {
    if (!work.comm->blocking) work.comm->state = state;
  }
}

ncclResult_t EndGroup(bool simulate) {
  if (group.depth == 0) return Catching([] { Require(false, "not in a group", ncclInvalidUsage); });
  if (--group.depth > 0) return ncclSuccess;
  const ncclResult_t error = std::exchange(group.error, ncclSuccess);
  if (group.works.empty()) return error;
  std::deque<Work> works = std::exchange(group.works, {});
  if (error != ncclSuccess) {
    PublishState(works, error);
    return error;
  }
  if (simulate) return ncclSuccess;
  if (works.back().comm->blocking || works.back().ends_comm) return RunAll(works);
  PublishState(works, ncclInProgress);
  std::thread([works = std::move(works)] {
    // Long enough that a caller who does not wait is caught.
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    PublishState(works, RunAll(works));
  }).detach();
  return ncclInProgress;
}

}  // namespace

ncclResult_t Call(const char* function, const std::function<void()>& body) {
  const std::string_view name = function + 1;  // Without the p of pnccl.
  {
    const std::lock_guard lock(TheRecords().mutex);
    ++TheRecords().calls[name];
  }
  if (name == injection.function && injection.skip-- == 0) {
    const Injection due = std::exchange(injection, {});
    if (due.delay_milliseconds == 0)
      return Catching([&] { Require(false, "injected failure", due.result); });
    std::this_thread::sleep_for(std::chrono::milliseconds(due.delay_milliseconds));
  }
  return Catching(body);
}

ncclResult_t GroupedCall(const char* function, const std::function<void()>& body) {
  ++group.depth;
  const ncclResult_t result = Call(function, body);
  if (result != ncclSuccess) group.error = result;
  const ncclResult_t ended = EndGroup(false);
  return ended != ncclSuccess ? ended : result;
}

int Setting(const char* variable, int usual) {
  const char* text = std::getenv(variable);
  return text == nullptr ? usual : std::stoi(text);
}

Work& WorkFor(ncclComm_t comm) {
  for (Work& work : group.works) {
    if (work.comm.get() == comm) return work;
  }
  Work& work = group.works.emplace_back();
  work.comm = comm->self;
  return work;
}

void Require(bool condition, const std::string& otherwise, ncclResult_t result) {
  if (!condition) throw Failure(result, otherwise);
}

void RequireComm(ncclComm_t comm) {
  Require(comm != nullptr && comm->magic == ncclComm::kMagic, "comm argument is NULL or corrupt");
}

void RequireReady(ncclComm_t comm) {
  RequireComm(comm);
  if (comm->aborted) return;
  // Through the public name, as NCCL does, so that a plugin's wrapper is entered again.
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
  Require(asked == ncclSuccess, "ncclCommGetAsyncError failed", asked);
  Require(state != ncclInProgress, "communicator used before its last operation succeeded");
  Require(state == ncclSuccess, "the communicator has failed", state);
}

}  // namespace fake_nccl

using namespace fake_nccl;  // NOLINT(google-build-using-namespace)

uint64_t FakeNcclCalls(const char* function) {
  const std::lock_guard lock(TheRecords().mutex);
  const auto found = TheRecords().calls.find(function);
  return found == TheRecords().calls.end() ? 0 : found->second;
}

void FakeNcclFail(const char* function, int skip, ncclResult_t result) {
  injection = {function, skip, result};
}

void FakeNcclDelay(const char* function, int skip, int milliseconds) {
  injection = {function, skip, ncclSuccess, milliseconds};
}

ncclResult_t pncclGroupStart() {
  return Call(__func__, [] { ++group.depth; });
}

ncclResult_t pncclGroupEnd() {
  const ncclResult_t injected = Call(__func__, [] {});
  if (injected != ncclSuccess && group.depth > 0) group.error = injected;
  return EndGroup(false);
}

ncclResult_t pncclGroupSimulateEnd(ncclSimInfo_t* info) {
  Call(__func__, [&] {
    if (info != nullptr && !group.works.empty())
      info->estimatedTime = static_cast<float>(group.works[0].tasks.size());
  });
  return EndGroup(info != nullptr);
}

ncclResult_t pncclGetVersion(int* version) {
  return Call(__func__, [&] {
    Require(version != nullptr, "version argument is NULL");
    *version = Setting("FAKE_NCCL_VERSION", NCCL_VERSION(2, 32, 3));
  });
}

const char* pncclGetErrorString(ncclResult_t result) {
  static constexpr const char* kTexts[] = {"no error",
                                           "unhandled cuda error",
                                           "unhandled system error",
                                           "internal error",
                                           "invalid argument",
                                           "invalid usage",
                                           "remote process exited",
                                           "operation in progress"};
  return result < ncclNumResults ? kTexts[result] : "unknown result code";
}

const char* pncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  const std::lock_guard lock(TheRecords().mutex);
  copy = TheRecords().last_error;
  return copy.c_str();
}

FAKE_NCCL_ALIAS(ncclGroupStart);
FAKE_NCCL_ALIAS(ncclGroupEnd);
FAKE_NCCL_ALIAS(ncclGroupSimulateEnd);
FAKE_NCCL_ALIAS(ncclGetVersion);
FAKE_NCCL_ALIAS(ncclGetErrorString);
FAKE_NCCL_ALIAS(ncclGetLastError);
