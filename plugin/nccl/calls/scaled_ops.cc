#include "plugin/nccl/calls/scaled_ops.h"

#include "plugin/base/log.h"
#include "plugin/nccl/calls/forwarding.h"
#include "plugin/nccl/calls/group.h"

namespace truesum::nccl {
namespace {

// The lower half of a float such as 1 or 0.125 is all zeros, and that is what NCCL reads as a bf16.
void WarnIfZero(const ScaledOp& op, int rank) {
  if (op.type != Type::kBf16 || (op.scalar.bits & 0x7FFF) != 0) return;
  LogOnce(LogLevel::kWarn, rank,
          "the bf16 scalar of a pre-multiplied sum is 0, so this rank adds nothing. PyTorch before "
          "2.14 passes a float where NCCL reads a bf16, which turns a factor such as 1 into 0: "
          "upgrade PyTorch, or reduce in fp32");
}

}  // namespace

ncclResult_t CreateScaledOp(const Library& nccl, decltype(&ncclRedOpCreatePreMulSum) real,
                            ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                            ncclScalarResidence_t residence, ncclComm_t handle) {
  if (handle == nullptr) return Noted(real(op, scalar, type, residence, handle));
  const CommunicatorPtr comm = FindOrAdd(nccl, handle);
  comm->lifecycle.AwaitIdle();
  const std::lock_guard lock(comm->scaled_ops.mutex);
  const ncclResult_t result = Noted(real(op, scalar, type, residence, handle));
  if (result != ncclSuccess) return result;

  ScaledOp& made = comm->scaled_ops.by_handle[*op] = {TypeOf(type), {scalar, 0}};
  if (residence == ncclScalarHostImmediate && made.type < kOtherType) {
    made.scalar = ScalarFrom(scalar, made.type);
    if (GlobalSettings().shared.mode != Mode::kOff) WarnIfZero(made, comm->team.rank());
  }
  return result;
}

ncclResult_t DestroyScaledOp(const Library& /*nccl*/, decltype(&ncclRedOpDestroy) real,
                             ncclRedOp_t op, ncclComm_t handle) {
  const CommunicatorPtr comm = Find(handle);
  if (comm == nullptr) return Noted(real(op, handle));
  // NCCL allows this while the communicator is in progress, so it must not wait until that is idle.
  const std::lock_guard lock(comm->scaled_ops.mutex);
  const ncclResult_t result = Noted(real(op, handle));
  if (result == ncclSuccess) comm->scaled_ops.by_handle.erase(op);
  return result;
}

}  // namespace truesum::nccl
