// Handlers for NCCL's reductions: describe the call, ask the support table, take or forward it.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_REDUCTIONS_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_REDUCTIONS_H_

#include <functional>

#include "plugin/nccl/calls/forwarding.h"
#include "plugin/nccl/calls/group.h"

namespace truesum::nccl {

struct Request {
  Collective collective;
  const void* send;
  void* recv;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  ncclComm_t comm;
  cudaStream_t stream;
  const CallConfig* config = nullptr;
  int root = 0;
};

// Takes a reduction of a chosen type, or calls `forward`.
ncclResult_t Consider(const Library& nccl, const Request& request, Type type,
                      const std::function<ncclResult_t()>& forward);

// This and the handlers are inline, so that other types pass with next to no copying of arguments.
template <class Enqueue>
ncclResult_t Handle(const Library& nccl, const Request& request, const Enqueue& enqueue) {
  const Work work = request.count == 0 ? Work::kNothing : Work::kCollective;
  const Type type = TypeOf(request.type);
  if (type == kNotFloating || request.comm == nullptr)
    return Forward(nccl, request.comm, request.stream, work, enqueue);

  Group& group = GroupOf(nccl);
  const CommunicatorPtr& comm = group.recent.Lookup(nccl, request.comm);
  comm->lifecycle.AwaitIdle();  // The ranks may still be agreeing on their types.
  if (comm->set_up.Chooses(type)) {
    const auto forward = [&nccl, request, work, enqueue] {
      return Forward(nccl, request.comm, request.stream, work, enqueue);
    };
    return Consider(nccl, Request(request), type, std::cref(forward));
  }
  // Counting needs the rank and the size, which NCCL may be too busy to tell afterwards.
  if (comm->set_up.stage() == Stage::kUnopened) static_cast<void>(comm->set_up.CheckReady());
  const Op op = OpOf(request.op);
  if (comm->set_up.Refuses(type, op)) return Refuse(nccl, comm->set_up.reason(), comm->team.rank());
  const ncclResult_t result = Forward(nccl, group, &comm, request.stream, work, enqueue);
  if (!Failed(result)) NoteUnchosen(*comm, request.collective, request.count, type, op);
  return result;
}

inline ncclResult_t AllReduce(const Library& nccl, decltype(&ncclAllReduce) real, TRUESUM_BUFFERS,
                              ncclRedOp_t op, TRUESUM_QUEUE) {
  return Handle(nccl, {Collective::kAllReduce, TRUESUM_BUFFER_ARGS, op, comm, stream},
                [=] { return real(TRUESUM_BUFFER_ARGS, op, comm, stream); });
}

inline ncclResult_t AllReduceConfig(const Library& nccl, decltype(&ncclAllReduceConfig) real,
                                    TRUESUM_BUFFERS, ncclRedOp_t op, TRUESUM_CONFIGURED) {
  return Handle(nccl, {Collective::kAllReduce, TRUESUM_BUFFER_ARGS, op, comm, stream, config},
                [=] { return real(TRUESUM_BUFFER_ARGS, op, comm, stream, config); });
}

inline ncclResult_t ReduceScatter(const Library& nccl, decltype(&ncclReduceScatter) real,
                                  TRUESUM_BUFFERS, ncclRedOp_t op, TRUESUM_QUEUE) {
  return Handle(nccl, {Collective::kReduceScatter, TRUESUM_BUFFER_ARGS, op, comm, stream},
                [=] { return real(TRUESUM_BUFFER_ARGS, op, comm, stream); });
}

inline ncclResult_t ReduceScatterConfig(const Library& nccl,
                                        decltype(&ncclReduceScatterConfig) real, TRUESUM_BUFFERS,
                                        ncclRedOp_t op, TRUESUM_CONFIGURED) {
  return Handle(nccl, {Collective::kReduceScatter, TRUESUM_BUFFER_ARGS, op, comm, stream, config},
                [=] { return real(TRUESUM_BUFFER_ARGS, op, comm, stream, config); });
}

inline ncclResult_t Reduce(const Library& nccl, decltype(&ncclReduce) real, TRUESUM_BUFFERS,
                           ncclRedOp_t op, int root, TRUESUM_QUEUE) {
  return Handle(nccl, {Collective::kReduce, TRUESUM_BUFFER_ARGS, op, comm, stream, nullptr, root},
                [=] { return real(TRUESUM_BUFFER_ARGS, op, root, comm, stream); });
}

inline ncclResult_t ReduceConfig(const Library& nccl, decltype(&ncclReduceConfig) real,
                                 TRUESUM_BUFFERS, ncclRedOp_t op, int root, TRUESUM_CONFIGURED) {
  return Handle(nccl, {Collective::kReduce, TRUESUM_BUFFER_ARGS, op, comm, stream, config, root},
                [=] { return real(TRUESUM_BUFFER_ARGS, op, root, comm, stream, config); });
}

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_REDUCTIONS_H_
