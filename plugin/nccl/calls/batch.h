// A batch is what truesum has collected of a group, or of a single call, by the time that it ends.
//
// Sums on the peer route need nothing of NCCL, so they are launched early: before NCCL ends its
// group, and beside the group's sends. Other sums are late. They use NCCL themselves, to set up or
// to move bytes, and so must wait until its group has ended. The group's sends and receives are
// then held back until those sums have been launched, and run beside them too. The set-up that
// follows a communicator's first collective is late as well, whoever computes that collective.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_BATCH_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_BATCH_H_

#include <functional>
#include <vector>

#include "plugin/nccl/calls/part.h"

namespace truesum::nccl {

class Batch {
 public:
  using End = std::function<ncclResult_t()>;  // Ends NCCL's group.

  Part& PartOf(const CommunicatorPtr& comm);
  // Notes a call that NCCL has been given.
  void NoteForwarded(const CommunicatorPtr& comm, void* stream, Work work);

  // Launches all. Where a non-blocking communicator would have to wait, that happens on another
  // thread, and the result is ncclInProgress.
  ncclResult_t Launch(const Library& nccl, const End& end);
  // Gives NCCL the whole batch, to estimate its time.
  ncclResult_t Simulate(const Library& nccl, const End& end);
  // Makes NCCL drop its share of the group too.
  void Drop(const Library& nccl, const End& end);

  void Clear();

 private:
  void HandOverTransfers(const Library& nccl, bool hold_back);
  Status Begin(int late_parts);
  int PutOffForFirstTransfer();
  ncclResult_t LaunchEarly(const Library& nccl, const End& end, Status* status);
  ncclResult_t LaunchLate(const Library& nccl, ncclResult_t forwarded);
  ncclResult_t EndAll(ncclResult_t result);

  std::vector<Part> parts_;
  bool nccl_has_work_ = false;
  bool nccl_has_transfers_ = false;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_BATCH_H_
