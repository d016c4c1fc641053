// Keeps a communicator's calls in issue order, whatever their streams and whoever computes them.
// Every call, NCCL's too, is enqueued between Begin and End.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_CALL_QUEUE_H_
#define TRUESUM_PLUGIN_NCCL_COMM_CALL_QUEUE_H_

#include <atomic>
#include <optional>
#include <vector>

#include "plugin/nccl/comm/set_up.h"
#include "plugin/nccl/comm/windows.h"

namespace truesum::nccl {

class CallQueue {
 public:
  CallQueue(const Library& nccl, Team& team, Lifecycle& lifecycle, SetUp& set_up, Windows& windows)
      : nccl_(nccl), team_(team), lifecycle_(lifecycle), set_up_(set_up), windows_(windows) {}

  Status Begin(const StreamSet& streams);
  // If NCCL is still launching in the background, the call stays open until Settle.
  void End(bool nccl_in_progress);
  // To be called when NCCL has finished whatever it was doing on the communicator.
  void Settle();
  bool ends_later() const { return ends_later_; }

  // Enqueues sums. With `beside`, they do not hold up what follows them on the stream before End.
  Status Run(std::vector<Call>& sums, bool beside);
  // Runs other `work` that uses the team, with the stream of the open call.
  Status OnStream(const Enqueue& work);

  // Marks the present point in the stream as the one from which a later Run goes `beside` it.
  // Returns false where that is not possible, which is on the host.
  bool Fork();
  // These three are as in Device.
  bool NoteTransfer();
  bool IsCapturing(void* stream);
  Status AsOneGraph(void* stream, const Enqueue& work);

  // Runs `work` with the communicator's GPU current, if it has one, and without its lock.
  void OnDevice(const std::function<void()>& work);

 private:
  std::shared_ptr<Device> SharedDevice();
  Status WhyNoSums();
  void EndOpenCall();

  const Library& nccl_;
  Team& team_;
  Lifecycle& lifecycle_;
  SetUp& set_up_;
  Windows& windows_;
  std::optional<StreamSet> open_call_;   // From Begin to End. The lifecycle's mutex guards it.
  std::atomic<bool> ends_later_{false};  // Its End waits for Settle.
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_CALL_QUEUE_H_
