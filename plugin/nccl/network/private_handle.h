// NCCL's handle of a private communicator; see private_comm.h.
//
// Nothing can safely interrupt NCCL while it creates or connects a blocking communicator, and one
// that does not block starts a thread for every group. So set-up has a thread, which a route may
// leave behind. Both hold this, and the last to let go of it ends the communicator.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_HANDLE_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_HANDLE_H_

#include <atomic>
#include <future>
#include <set>
#include <vector>

#include "plugin/nccl/library/config.h"
#include "plugin/nccl/library/library.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

struct Packet {
  char* data;
  size_t bytes;
  int peer;  // A rank of the team.
  bool outgoing;
};

inline constexpr char kCreating[] = "making a communicator for the sums";

struct PrivateHandle {
  PrivateHandle(const Library& library, std::shared_ptr<Device> own_device, Config parent_config)
      : nccl(library), device(std::move(own_device)), config(std::move(parent_config)) {}
  ~PrivateHandle() { End(nccl.ncclCommAbort); }
  PrivateHandle(const PrivateHandle&) = delete;
  PrivateHandle& operator=(const PrivateHandle&) = delete;

  // Runs `work` on a thread that holds the handle for as long as it takes.
  static std::future<Status> InBackground(const std::shared_ptr<PrivateHandle>& handle,
                                          std::function<Status(PrivateHandle&)> work);

  Status Init(const ncclUniqueId& unique_id, int size);
  Status State(ncclResult_t* state);
  Status Complete(ncclResult_t result, const char* what);
  // Runs `launch`, unless the handle is interrupted. An interruption gives it a moment to end.
  Status Launch(const std::function<Status()>& launch);
  // Call this within Launch. `indexes` has the rank here of each of the team's.
  Status Transfer(const std::vector<Packet>& packets, const std::vector<int>& indexes,
                  void* stream);
  // Fails the teams that use it, and ends its waiting kernels. That may take long, so it
  // has a thread, which the last user must join.
  void StartInterruption(const Status& cause, bool revoke);
  void Interrupt(const Status& cause, bool revoke);
  void End(decltype(&ncclCommAbort) end);

  const Library& nccl;
  const std::shared_ptr<Device> device;
  const Config config;
  uint64_t id = 0;  // The same on all of its ranks.
  int index = 0;    // This rank's.
  std::set<int> connected;
  std::vector<Memory> memory;  // Transfers of set-up may be using it.
  std::timed_mutex launching;  // Held during Launch.
  std::mutex mutex;            // Guards `comm`, and is never held during a wait.
  ncclComm_t comm = nullptr;
  std::atomic<bool> interrupted{false};
  std::mutex users_mutex;
  std::set<Failure*> users;
  std::thread aborter;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_PRIVATE_HANDLE_H_
