// The second lane: a private communicator of the same ranks, which carries half of each large
// message. NCCL drives all of a communicator's sockets from one thread, and its sends and receives
// cost that thread half as much again per byte as its ring does. A second communicator brings a
// second thread. Over RDMA that thread copies nothing, so there the lane would only cost memory.

#ifndef TRUESUM_PLUGIN_NCCL_SECOND_LANE_H_
#define TRUESUM_PLUGIN_NCCL_SECOND_LANE_H_

#include <future>
#include <mutex>

#include "plugin/nccl/library.h"
#include "plugin/team.h"

namespace truesum::nccl {

// NCCL sends in pieces of this size, so that halving a shorter message only adds pieces.
constexpr size_t kMinHalvedBytes = size_t{128} << 10;

// Why this rank would rather not have a second lane, if its messages are at most so long.
Status ObjectionToSecondLane(const Team& team, size_t longest_message_bytes);

// Owns the lane's communicator, which follows the program's to its end. Safe from any thread; all
// but Adopt do nothing without one.
class SecondLane {
 public:
  explicit SecondLane(const Library& nccl) : nccl_(nccl) {}
  ~SecondLane();
  SecondLane(const SecondLane&) = delete;
  SecondLane& operator=(const SecondLane&) = delete;

  void Adopt(ncclComm_t comm);
  ncclComm_t comm();

  // As ncclCommGetAsyncError gives it.
  ncclResult_t State();
  ncclResult_t Finalize();
  // Delivers what was sent first.
  void Destroy();
  // Returns at once. Kernels of each lane may be queued behind the other's, so neither abort can
  // end before both have begun.
  void BeginAbort();

 private:
  const Library& nccl_;
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::future<ncclResult_t> abort_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_SECOND_LANE_H_
