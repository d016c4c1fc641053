// One communicator's part of a batch.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_PART_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_PART_H_

#include <optional>
#include <vector>

#include "plugin/nccl/comm/communicator.h"

namespace truesum::nccl {

struct Transfer {
  bool outgoing;
  void* data;
  size_t count;
  ncclDataType_t type;
  int peer;
  void* stream;
};

// What a call that goes to NCCL makes it launch.
enum class Work : uint8_t { kNothing, kCollective, kTransfer };

struct Part {
  CommunicatorPtr comm;
  std::vector<Call> sums = {};
  std::optional<Call> audited = {};      // NCCL computes this call, and truesum checks it.
  std::vector<Transfer> transfers = {};  // Those that NCCL has not been given yet.
  std::optional<StreamSet> streams = {};
  bool nccl_has_work = false;  // If so, the main stream is one of NCCL's.
  bool nccl_has_collective = false;
  bool nccl_has_transfer = false;
  bool late = false;
  bool forked = false;  // Its sums are late, but still run beside the transfers.

  // Only for a part with sums.
  bool on_gpu() const { return comm->team().membership().facts().most_ranks_on_a_gpu > 0; }
  void UseStream(void* stream, Work work);
};

// Gives a transfer to NCCL's open group. A failure there fails the group's end too.
void HandOver(const Library& nccl, Communicator& comm, const Transfer& transfer, void* stream);

// An audit's trouble is never the program's, so this only logs it.
void ExcuseAudit(Communicator& comm, const Status& status);

// Ranks may name a group's communicators in different orders. This sorts them alike on all ranks.
void SortByTeam(std::vector<Part>* parts);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_PART_H_
