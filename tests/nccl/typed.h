// Reductions of any type through NCCL's functions.

#ifndef TRUESUM_TESTS_NCCL_TYPED_H_
#define TRUESUM_TESTS_NCCL_TYPED_H_

#include "tests/nccl/harness.h"
#include "tests/support/typed_call.h"

namespace truesum::test {

// In the order of kFloatTypes.
inline constexpr ncclDataType_t kNcclTypes[] = {ncclBfloat16, ncclFloat16, ncclFloat32,
                                                ncclFloat8e4m3, ncclFloat8e5m2};
enum { kBf16, kFp16, kFp32, kE4m3, kE5m2 };

// Only exact mode gives the right bits for any data.
inline TypedSpec ForMode(TypedSpec spec) {
  spec.small_integers = !Environment("TRUESUM_MODE").empty();
  return spec;
}

inline TypedCall Prepare(const Member& member, const TypedSpec& spec) {
  return {spec, member.rank, member.size, member.device};
}

inline ncclResult_t IssueWith(const Member& member, const TypedCall& call, ncclRedOp_t op) {
  const TypedSpec& spec = call.spec();
  const ncclDataType_t type = kNcclTypes[spec.type];
  if (spec.collective == kToRoot) {
    return ncclReduce(call.send(), call.recv(), spec.count, type, op, spec.root, member.comm,
                      member.stream.get());
  }
  return (spec.collective == kToAll ? ncclAllReduce : ncclReduceScatter)(
      call.send(), call.recv(), spec.count, type, op, member.comm, member.stream.get());
}

// A scaled sum gets an op that lives for this call alone, as in PyTorch.
inline ncclResult_t Issue(const Member& member, TypedCall& call) {
  const TypedSpec& spec = call.spec();
  if (spec.op != kScaledSum) return IssueWith(member, call, spec.op == kMean ? ncclAvg : ncclSum);
  ncclRedOp_t op = ncclSum;
  CHECK_NCCL(ncclRedOpCreatePreMulSum(&op, call.scalar(), kNcclTypes[spec.type],
                                      ncclScalarHostImmediate, member.comm));
  const ncclResult_t result = IssueWith(member, call, op);
  CHECK_NCCL(ncclRedOpDestroy(op, member.comm));
  return result;
}

// Returns the call once it has ended.
inline TypedCall Completed(const Member& member, const TypedSpec& spec) {
  TypedCall call = Prepare(member, spec);
  CHECK_NCCL(Settle(member.comm, Issue(member, call)));
  member.stream.Synchronize();
  CHECK_NCCL(member.AsyncError());
  return call;
}

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_TYPED_H_
