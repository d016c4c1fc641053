#include "plugin/nccl/network/private_handle.h"

#include "plugin/nccl/library/errors.h"

namespace truesum::nccl {
namespace {

// Over NVLink, NCCL connects each peer on every channel, with 12 MiB for each. A few channels fill
// a network's link.
int MostChannels(int ranks) { return ranks <= 8 ? 8 : 4; }

// Before that, a config makes NCCL create the communicator on a thread of its own, whose calls to
// CUDA can spoil a capture.
bool TakesConfigInPlace(const Library& nccl) {
  int version = 0;
  return nccl.ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 29, 7);
}

}  // namespace

std::future<Status> PrivateHandle::InBackground(const std::shared_ptr<PrivateHandle>& handle,
                                                std::function<Status(PrivateHandle&)> work) {
  const auto result = std::make_shared<std::promise<Status>>();
  std::future<Status> future = result->get_future();
  const Status started = StartThread("truesum comm", [handle, result, work = std::move(work)] {
    const Inside guard(handle->nccl);
    const Device::Scope scope(*handle->device, true);
    result->set_value(Catching([&] { return work(*handle); }));
  });
  if (!started.ok()) result->set_value(started);
  return future;
}

Status PrivateHandle::Init(const ncclUniqueId& unique_id, int size) {
  ncclConfig_t own = NCCL_CONFIG_INITIALIZER;
  own.maxCTAs = static_cast<int>(LowerCap(config.max_ctas, MostChannels(size)));
  if (!config.graph_mixing) own.graphUsageMode = 1;
  if (!config.net_name.empty()) own.netName = config.net_name.c_str();
  own.trafficClass = config.traffic_class;
  const bool defaults = config.max_ctas == kUnset && config.graph_mixing &&
                        config.net_name.empty() && config.traffic_class == NCCL_CONFIG_UNDEF_INT;
  const ncclResult_t result =
      defaults && !TakesConfigInPlace(nccl)
          ? nccl.ncclCommInitRank(&comm, size, unique_id, index)
          : nccl.ncclCommInitRankConfig(&comm, size, unique_id, index, &own);
  return Complete(result, kCreating);
}

Status PrivateHandle::State(ncclResult_t* state) {
  const Inside guard(nccl);
  const std::lock_guard lock(mutex);
  if (comm == nullptr) return Stopped();
  *state = StateOf(nccl, comm);
  return {};
}

Status PrivateHandle::Complete(ncclResult_t result, const char* what) {
  return Completed(nccl, result, what, [this](ncclResult_t* state) { return State(state); });
}

Status PrivateHandle::Launch(const std::function<Status()>& launch) {
  const std::lock_guard lock(launching);
  return interrupted ? Stopped() : launch();
}

Status PrivateHandle::Transfer(const std::vector<Packet>& packets, const std::vector<int>& indexes,
                               void* stream) {
  auto* queue = static_cast<cudaStream_t>(stream);
  {
    const std::lock_guard lock(mutex);
    if (comm == nullptr) return Stopped();
    TRUESUM_TRY(FromResult(nccl, nccl.ncclGroupStart(), "ncclGroupStart"));
    // A failure among these fails the group's end too.
    for (const auto& [data, bytes, peer, outgoing] : packets) {
      if (outgoing) {
        nccl.ncclSend(data, bytes, ncclUint8, indexes[peer], comm, queue);
      } else {
        nccl.ncclRecv(data, bytes, ncclUint8, indexes[peer], comm, queue);
      }
    }
  }
  return Complete(nccl.ncclGroupEnd(), "sending through NCCL");
}

void PrivateHandle::StartInterruption(const Status& cause, bool revoke) {
  if (interrupted.exchange(true)) return;
  const auto interrupt = [this, cause, revoke] { Interrupt(cause, revoke); };
  static_cast<void>(StartThread("truesum abort", interrupt, &aborter));
}

// Aborting waits for the GPU, and for any graph that holds the communicator. Revoking frees
// nothing, and so waits for neither.
void PrivateHandle::Interrupt(const Status& cause, bool revoke) {
  constexpr std::chrono::milliseconds kGroupTime(100);
  {
    const std::lock_guard lock(users_mutex);
    for (Failure* user : users) static_cast<void>(user->Set(cause));
  }
  // A group that is under way gets a moment to end. One that NCCL has blocked needs the abort.
  const bool quiet = launching.try_lock_until(std::chrono::system_clock::now() + kGroupTime);
  if (quiet) launching.unlock();
  if (revoke && quiet && nccl.ncclCommRevoke != nullptr) {
    const Inside guard(nccl);
    const Device::Scope scope(*device, true);
    if (Complete(nccl.ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT), "ncclCommRevoke").ok()) return;
  }
  End(nccl.ncclCommAbort);
}

void PrivateHandle::End(decltype(&ncclCommAbort) end) {
  std::unique_lock lock(mutex);
  ncclComm_t ending = std::exchange(comm, nullptr);
  lock.unlock();
  if (ending == nullptr) return;
  const Inside guard(nccl);
  const Device::Scope scope(*device, true);
  end(ending);
}

}  // namespace truesum::nccl
