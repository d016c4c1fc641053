// Runs a TypedCall through truesum_run.

#ifndef TRUESUM_TESTS_API_TYPED_H_
#define TRUESUM_TESTS_API_TYPED_H_

#include "tests/api/member.h"
#include "tests/support/typed_call.h"

namespace truesum::test {

inline truesum_call Describe(TypedCall& call) {
  const TypedSpec& spec = call.spec();
  return {sizeof(truesum_call),
          spec.collective,
          spec.type,
          spec.op,
          spec.root,
          call.send(),
          call.recv(),
          spec.count,
          call.scalar(),
          static_cast<size_t>(spec.addends),
          nullptr,
          0};
}

inline truesum_status RunOn(const Member& member, const truesum_call& call) {
  const truesum_status status = truesum_run(member.team(), &call, member.stream());
  return status == TRUESUM_SUCCESS ? member.Finish() : status;
}

// Collective.
inline TypedCall Prepare(Member& member, const TypedSpec& spec) {
  const Rank& rank = member.rank();
  return {spec, rank.index, rank.size, rank.device,
          member.Allocate(TypedCall::BytesFor(spec, rank.size), false)};
}

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_API_TYPED_H_
