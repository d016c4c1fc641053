#include "plugin/nccl/calls/forwarding.h"

#include "plugin/base/log.h"
#include "plugin/report/counters.h"
#include "plugin/report/reporter.h"

namespace truesum::nccl {

ncclResult_t HandBack(const Library& nccl, Communicator& comm, const Call& call, void* stream) {
  const ncclDataType_t type = kNcclTypes[static_cast<int>(call.type)];
  auto* queue = static_cast<cudaStream_t>(stream);
  const std::lock_guard lock(comm.scaled_ops.mutex);
  ncclRedOp_t op = call.op == Op::kAvg ? ncclAvg : ncclSum;
  if (call.scaled()) {
    // The program may have destroyed its op by now. If none can be made, this value fails the
    // group.
    op = ncclMaxRedOp;
    const bool on_device = call.scalar.address != nullptr;
    nccl.ncclRedOpCreatePreMulSum(
        &op, const_cast<void*>(on_device ? call.scalar.address : &call.scalar.bits), type,
        on_device ? ncclScalarDevice : ncclScalarHostImmediate, comm.handle);
  }
  const Shape& shape = call.shape;
  const ncclResult_t result =
      shape.rooted() ? nccl.ncclReduce(call.send, call.recv, shape.count, type, op, shape.root,
                                       comm.handle, queue)
                     : (shape.gathers() ? nccl.ncclAllReduce : nccl.ncclReduceScatter)(
                           call.send, call.recv, shape.count, type, op, comm.handle, queue);
  if (call.scaled() && op != ncclMaxRedOp) nccl.ncclRedOpDestroy(op, comm.handle);
  return result;
}

std::string Explain(Communicator& comm, const Call& call, const Decision& decision,
                    const char* fate) {
  if (decision.row == CannotRun().row) {
    return fmt::format("every sum {}, since truesum cannot run: {}", fate,
                       comm.set_up.reason().message);
  }
  return fmt::format("a {} {} with op {} {}: {}", Name(call.type), Name(call.shape.collective),
                     Name(call.op), fate, decision.reason);
}

void NoteForwarded(Communicator& comm, const Call& call, const Decision& decision) {
  const int rank = comm.team.rank();
  Traffic& traffic = counters.forwarded[static_cast<int>(call.type)][decision.row];
  if (traffic.calls == 0) {
    const bool matters = decision.breaks_promise && GlobalSettings().shared.mode != Mode::kAudit;
    LogOnce(matters ? LogLevel::kWarn : LogLevel::kInfo, rank,
            Explain(comm, call, decision, "goes to NCCL"));
  }
  traffic.Add(call.input_bytes());
  NoteActivity();
}

}  // namespace truesum::nccl
