// The NCCL functions that truesum stands in front of, and those that it only calls. The compiler
// checks each parameter list here against nccl.h.

#ifndef TRUESUM_PLUGIN_NCCL_LIBRARY_FUNCTIONS_H_
#define TRUESUM_PLUGIN_NCCL_LIBRARY_FUNCTIONS_H_

#include <cstddef>
#include <cstdint>

#include "nccl.h"

namespace truesum::nccl {

// ncclCollConfig_t of NCCL 2.31 and later, which is newer than the pinned header. It only grows,
// and `size` tells how much of it the caller has.
struct CallConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  void* extensions;
  int min_ctas;
  int max_ctas;
  int other_tuning[2];
  const char* algorithms;
  int other_policies[2];
  uint64_t profiler_tag;
  cudaEvent_t launch_event;
};

// ncclEncryptionConfig_t of NCCL 2.32 and later, up to the field that truesum reads.
struct EncryptionConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  int mode;  // 0 means none.
};

}  // namespace truesum::nccl

// clang-format off
#define TRUESUM_BUFFERS const void* send, void* recv, size_t count, ncclDataType_t type
#define TRUESUM_BUFFER_ARGS send, recv, count, type
#define TRUESUM_QUEUE ncclComm_t comm, cudaStream_t stream
#define TRUESUM_CONFIGURED TRUESUM_QUEUE, const truesum::nccl::CallConfig* config

// X(name, handler, parameters, arguments). The linker options of //:nccl are made from these lines.
#define TRUESUM_PINNED_FUNCTIONS(X) \
  X(ncclAllReduce, AllReduce, (TRUESUM_BUFFERS, ncclRedOp_t op, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, op, comm, stream)) \
  X(ncclReduceScatter, ReduceScatter, (TRUESUM_BUFFERS, ncclRedOp_t op, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, op, comm, stream)) \
  X(ncclReduce, Reduce, (TRUESUM_BUFFERS, ncclRedOp_t op, int root, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, op, root, comm, stream)) \
  X(ncclRedOpCreatePreMulSum, CreateScaledOp, (ncclRedOp_t* op, void* scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm), (op, scalar, type, residence, comm)) \
  X(ncclRedOpDestroy, DestroyScaledOp, (ncclRedOp_t op, ncclComm_t comm), (op, comm)) \
  X(ncclAllGather, Pass, (TRUESUM_BUFFERS, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, comm, stream)) \
  X(ncclAlltoAll, PassTransfers, (TRUESUM_BUFFERS, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, comm, stream)) \
  X(ncclBroadcast, Pass, (TRUESUM_BUFFERS, int root, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, root, comm, stream)) \
  X(ncclGather, PassTransfers, (TRUESUM_BUFFERS, int root, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, root, comm, stream)) \
  X(ncclScatter, PassTransfers, (TRUESUM_BUFFERS, int root, TRUESUM_QUEUE), (TRUESUM_BUFFER_ARGS, root, comm, stream)) \
  X(ncclBcast, Pass, (void* data, size_t count, ncclDataType_t type, int root, TRUESUM_QUEUE), (data, count, type, root, comm, stream)) \
  X(ncclPutSignal, PassTransfers, (const void* data, size_t count, ncclDataType_t type, int peer, ncclWindow_t window, size_t offset, int signal, int context, unsigned flags, TRUESUM_QUEUE), (data, count, type, peer, window, offset, signal, context, flags, comm, stream)) \
  X(ncclSignal, PassTransfers, (int peer, int signal, int context, unsigned flags, TRUESUM_QUEUE), (peer, signal, context, flags, comm, stream)) \
  X(ncclWaitSignal, PassTransfers, (int count, ncclWaitSignalDesc_t* signals, TRUESUM_QUEUE), (count, signals, comm, stream)) \
  X(ncclSend, Send, (const void* data, size_t count, ncclDataType_t type, int peer, TRUESUM_QUEUE), (data, count, type, peer, comm, stream)) \
  X(ncclRecv, Recv, (void* data, size_t count, ncclDataType_t type, int peer, TRUESUM_QUEUE), (data, count, type, peer, comm, stream)) \
  X(ncclGroupStart, GroupStart, (), ()) \
  X(ncclGroupEnd, GroupEnd, (), ()) \
  X(ncclGroupSimulateEnd, GroupSimulateEnd, (ncclSimInfo_t* info), (info)) \
  X(ncclGetUniqueId, GetUniqueId, (ncclUniqueId* id), (id)) \
  X(ncclCommInitRank, InitRank, (ncclComm_t* out, int ranks, ncclUniqueId id, int rank), (out, ranks, id, rank)) \
  X(ncclCommInitRankConfig, InitRankConfig, (ncclComm_t* out, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config), (out, ranks, id, rank, config)) \
  X(ncclCommInitRankScalable, InitRankScalable, (ncclComm_t* out, int ranks, int rank, int id_count, ncclUniqueId* ids, ncclConfig_t* config), (out, ranks, rank, id_count, ids, config)) \
  X(ncclCommInitAll, InitAll, (ncclComm_t* out, int count, const int* devices), (out, count, devices)) \
  X(ncclCommSplit, Split, (ncclComm_t comm, int color, int key, ncclComm_t* out, ncclConfig_t* config), (comm, color, key, out, config)) \
  X(ncclCommShrink, Shrink, (ncclComm_t comm, int* excluded, int count, ncclComm_t* out, ncclConfig_t* config, int flags), (comm, excluded, count, out, config, flags)) \
  X(ncclCommGetUniqueId, GetIdForGrowth, (ncclComm_t comm, ncclUniqueId* id), (comm, id)) \
  X(ncclCommGrow, Grow, (ncclComm_t comm, int ranks, const ncclUniqueId* id, int rank, ncclComm_t* out, ncclConfig_t* config), (comm, ranks, id, rank, out, config)) \
  X(ncclCommRevoke, Revoke, (ncclComm_t comm, int flags), (comm, flags)) \
  X(ncclCommSuspend, Suspend, (ncclComm_t comm, int flags), (comm, flags)) \
  X(ncclCommResume, Resume, (ncclComm_t comm), (comm)) \
  X(ncclCommMemStats, MemStats, (ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value), (comm, stat, value)) \
  X(ncclCommFinalize, Finalize, (ncclComm_t comm), (comm)) \
  X(ncclCommDestroy, Destroy, (ncclComm_t comm), (comm)) \
  X(ncclCommAbort, Abort, (ncclComm_t comm), (comm)) \
  X(ncclCommGetAsyncError, GetAsyncError, (ncclComm_t comm, ncclResult_t* error), (comm, error)) \
  X(ncclGetLastError, GetLastError, (ncclComm_t comm), (comm)) \
  X(ncclCommWindowRegister, WindowRegister, (ncclComm_t comm, void* data, size_t bytes, ncclWindow_t* out, int flags), (comm, data, bytes, out, flags)) \
  X(ncclCommWindowDeregister, WindowDeregister, (ncclComm_t comm, ncclWindow_t window), (comm, window))

#define TRUESUM_NEWER_FUNCTIONS(X) \
  X(ncclSetEncryption, SetEncryption, (const truesum::nccl::EncryptionConfig* config), (config)) \
  X(ncclAllReduceConfig, AllReduceConfig, (TRUESUM_BUFFERS, ncclRedOp_t op, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, op, comm, stream, config)) \
  X(ncclReduceScatterConfig, ReduceScatterConfig, (TRUESUM_BUFFERS, ncclRedOp_t op, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, op, comm, stream, config)) \
  X(ncclReduceConfig, ReduceConfig, (TRUESUM_BUFFERS, ncclRedOp_t op, int root, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, op, root, comm, stream, config)) \
  X(ncclAllGatherConfig, Pass, (TRUESUM_BUFFERS, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, comm, stream, config)) \
  X(ncclAlltoAllConfig, PassTransfers, (TRUESUM_BUFFERS, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, comm, stream, config)) \
  X(ncclBroadcastConfig, Pass, (TRUESUM_BUFFERS, int root, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, root, comm, stream, config)) \
  X(ncclGatherConfig, PassTransfers, (TRUESUM_BUFFERS, int root, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, root, comm, stream, config)) \
  X(ncclScatterConfig, PassTransfers, (TRUESUM_BUFFERS, int root, TRUESUM_CONFIGURED), (TRUESUM_BUFFER_ARGS, root, comm, stream, config))
// clang-format on

#define TRUESUM_WRAPPED_FUNCTIONS(X) TRUESUM_PINNED_FUNCTIONS(X) TRUESUM_NEWER_FUNCTIONS(X)

#define TRUESUM_CALLED_FUNCTIONS(X) \
  X(ncclGetVersion)                 \
  X(pncclGetVersion)                \
  X(ncclGetErrorString)             \
  X(ncclCommCount)                  \
  X(ncclCommUserRank)               \
  X(ncclCommCuDevice)               \
  X(ncclGetPeerDevicePointer)

extern "C" {

#define TRUESUM_DECLARE(name, handler, parameters, arguments) ncclResult_t name parameters;
TRUESUM_NEWER_FUNCTIONS(TRUESUM_DECLARE)
#undef TRUESUM_DECLARE

// From nccl_device.h, which only nvcc can compile.
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void** pointer);

// For //:nccl: the wrapper of `name` in front of the NCCL whose functions `lookup` gives by name.
void* truesum_interpose(const char* name, void* (*lookup)(const char*));
}

// The return type of a function of NCCL.
template <class Result, class... Parameters>
Result TruesumResultOf(Result (*function)(Parameters...));
#define TRUESUM_RESULT(name) decltype(TruesumResultOf(&::name))

#endif  // TRUESUM_PLUGIN_NCCL_LIBRARY_FUNCTIONS_H_
