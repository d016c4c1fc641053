#include "plugin/nccl/calls/part.h"

#include <algorithm>

#include "plugin/base/log.h"

namespace truesum::nccl {

void Part::UseStream(void* stream, Work work) {
  if (!streams) streams = {stream};
  std::vector<void*>& others = streams->others;
  auto found = std::find(others.begin(), others.end(), stream);
  if (stream != streams->main && found == others.end()) found = others.insert(found, stream);
  if (work == Work::kNothing) return;
  // NCCL joins the streams that it was given, so it passes on the order of any one of them.
  if (!nccl_has_work && stream != streams->main) std::swap(streams->main, *found);
  nccl_has_work = true;
  nccl_has_collective = nccl_has_collective || work == Work::kCollective;
  nccl_has_transfer = nccl_has_transfer || work == Work::kTransfer;
}

void HandOver(const Library& nccl, Communicator& comm, const Transfer& transfer, void* stream) {
  const auto& [outgoing, data, count, type, peer, own_stream] = transfer;
  comm.connected_peers().NoteTransfer(peer, outgoing);
  if (outgoing) {
    nccl.ncclSend(data, count, type, peer, comm.handle(), static_cast<cudaStream_t>(stream));
  } else {
    nccl.ncclRecv(data, count, type, peer, comm.handle(), static_cast<cudaStream_t>(stream));
  }
}

void ExcuseAudit(Communicator& comm, const Status& status) {
  if (status.ok() || status.code == TRUESUM_ABORTED) return;
  LogOnce(LogLevel::kWarn, comm.team().rank(), "the audit has stopped: " + status.message);
}

void SortByTeam(std::vector<Part>* parts) {
  std::sort(parts->begin(), parts->end(),
            [](const Part& a, const Part& b) { return a.comm->id() < b.comm->id(); });
}

}  // namespace truesum::nccl
