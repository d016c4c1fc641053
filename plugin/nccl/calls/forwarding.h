// Floating-point reductions that NCCL computes, and NCCL's names for types and ops.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_FORWARDING_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_FORWARDING_H_

#include <algorithm>

#include "plugin/nccl/comm/communicator.h"
#include "plugin/plan/support.h"
#include "plugin/report/reporter.h"

namespace truesum::nccl {

// By Type, with fp64 as kOtherType.
inline constexpr ncclDataType_t kNcclTypes[] = {ncclBfloat16,   ncclFloat16,    ncclFloat32,
                                                ncclFloat8e4m3, ncclFloat8e5m2, ncclFloat64};
static_assert(std::size(kNcclTypes) == kTypeCount + 1);
constexpr auto kNotFloating = static_cast<Type>(std::size(kNcclTypes));

inline Type TypeOf(ncclDataType_t type) {
  return static_cast<Type>(std::find(std::begin(kNcclTypes), std::end(kNcclTypes), type) -
                           kNcclTypes);
}

inline Op OpOf(ncclRedOp_t op) {
  static constexpr Op kBuiltIn[] = {Op::kSum, Op::kProd, Op::kMax, Op::kMin, Op::kAvg};
  static_assert(std::size(kBuiltIn) == ncclNumOps);
  // NCCL alone knows which of the other values it has handed out, and rejects the rest.
  return static_cast<unsigned>(op) < ncclNumOps ? kBuiltIn[op] : Op::kPreMulSum;
}

// Gives NCCL a sum that truesum had kept for itself. A group must be open.
ncclResult_t HandBack(const Library& nccl, Communicator& comm, const Call& call, void* stream);

// Says what becomes of the call, and why.
std::string Explain(Communicator& comm, const Call& call, const Decision& decision,
                    const char* fate);

// Counts the call, and logs the reason if it is new.
void NoteForwarded(Communicator& comm, const Call& call, const Decision& decision);

// Counts a reduction of a type that is not among TRUESUM_TYPES.
inline void NoteUnchosen(Communicator& comm, Collective collective, size_t count, Type type,
                         Op op) {
  const Shape shape = {collective, comm.team.size(), 1};
  const size_t element_bytes = type == kOtherType ? sizeof(double) : InfoOf(type).element_bytes;
  if (comm.unchosen.Add(type, op, count * shape.input_elements() * element_bytes) <= kPromptWrites)
    NoteOtherActivity();
}

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_FORWARDING_H_
