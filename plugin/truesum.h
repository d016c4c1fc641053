// truesum's C API: correctly rounded floating-point sums among up to 16 ranks of one node, for
// programs without NCCL. docs/c-api.md is the manual.

#ifndef TRUESUM_PLUGIN_TRUESUM_H_
#define TRUESUM_PLUGIN_TRUESUM_H_

// NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// After any status but TRUESUM_SUCCESS, truesum_last_error() names the cause.
typedef int truesum_status;
enum {
  TRUESUM_SUCCESS = 0,
  TRUESUM_INVALID_ARGUMENT = 1,
  TRUESUM_INVALID_SETTING = 2,
  TRUESUM_UNSUPPORTED = 3,   // Past a limit, or the ranks cannot share memory.
  TRUESUM_SYSTEM_ERROR = 4,  // The operating system or the allgather callback failed.
  TRUESUM_CUDA_ERROR = 5,
  TRUESUM_PEER_LOST = 6,  // A rank died or gave up while this one waited for it.
  TRUESUM_TIMED_OUT = 7,  // A rank was later than TRUESUM_TIMEOUT allows.
  TRUESUM_MISMATCH = 8,   // Ranks disagree on a call or a setting.
  TRUESUM_ABORTED = 9
};

typedef int truesum_op;
enum { TRUESUM_SUM = 0, TRUESUM_AVG = 1, TRUESUM_SCALED_SUM = 2 };

typedef int truesum_collective;
enum { TRUESUM_ALL_REDUCE = 0, TRUESUM_REDUCE_SCATTER = 1, TRUESUM_REDUCE = 2 };

typedef int truesum_type;
enum {
  TRUESUM_BF16 = 0,
  TRUESUM_FP16 = 1,
  TRUESUM_FP32 = 2,
  TRUESUM_FP8_E4M3 = 3,
  TRUESUM_FP8_E5M2 = 4
};

typedef struct truesum_team truesum_team;

// Gathers `bytes_per_rank` bytes of host memory from each rank into `all`, in rank order, and
// returns 0 on success. Only truesum_team_create calls it.
typedef int (*truesum_allgather_fn)(void* context, const void* mine, void* all,
                                    size_t bytes_per_rank);

typedef struct truesum_options {
  size_t size;  // sizeof(truesum_options), so that the struct can grow.
  // NULL, or a NULL-terminated list such as {"TRUESUM_MODE=atomic", NULL}. For this team, these
  // take the place of the environment's values. A name that is no setting is an error.
  const char* const* settings;
} truesum_options;
#define TRUESUM_OPTIONS_INITIALIZER {sizeof(truesum_options), NULL}

// Collective. device: a CUDA ordinal, or -1 for host memory. options: NULL for the defaults and the
// environment. Ranks may be processes or threads. Either all ranks succeed or all fail.
truesum_status truesum_team_create(int rank, int size, int device, truesum_allgather_fn allgather,
                                   void* context, const truesum_options* options,
                                   truesum_team** team);

// Buffers hold bf16 at any 2-byte alignment; in place means recv == send. On a GPU, `stream` is a
// cudaStream_t and the call returns once enqueued. On the host it is NULL and the call returns when
// done. A team's calls run in issue order; issue them from one thread at a time. A refused
// or empty call counts as a call: if only some ranks make it, their next one is a TRUESUM_MISMATCH.
truesum_status truesum_all_reduce(truesum_team* team, const void* send, void* recv, size_t count,
                                  truesum_op op, void* stream);

// `send` holds size * recv_count elements; in place means recv == send + rank * recv_count.
truesum_status truesum_reduce_scatter(truesum_team* team, const void* send, void* recv,
                                      size_t recv_count, truesum_op op, void* stream);

// The residual addition and the RMSNorm that follow a sum in a transformer, on rows of bf16 or
// fp16. With round() to the tensors' type, and r = 1 / sqrt(mean(h * h) + epsilon) over a row in
// fp32:
//
//   h = round(sum + residual)        output = round(round(h * r) * weight)
//
// The squares are added in one fixed order, so a row's bits depend on nothing but that row.
typedef struct truesum_norm {
  size_t size;           // sizeof(truesum_norm), so that the struct can grow.
  size_t columns;        // The length of a row.
  const void* weight;    // It has one element for each column.
  const void* residual;  // If this is NULL, h is the sum.
  void* new_residual;    // It receives h. It may be `residual`, or NULL.
  float epsilon;
} truesum_norm;

typedef struct truesum_call {
  size_t size;  // sizeof(truesum_call), so that the struct can grow.
  truesum_collective collective;
  truesum_type type;
  truesum_op op;
  int root;  // The rank that receives a TRUESUM_REDUCE. On the others, `recv` is ignored.
  const void* send;
  void* recv;
  size_t count;       // Of the elements that a rank receives.
  const void* scale;  // For a scaled sum: this rank's scalar, of `type`, in host memory.
  // `send` holds this many inputs, one after the other, and all of them enter the one exact sum. 0
  // means 1. It is the same on all ranks, which may have 4,096 addends together. TRUESUM_AVG
  // divides by that total. In place, the output lies in the first input.
  size_t addends;
  const truesum_norm* norm;  // If this is not NULL, an all-reduce gives the norm of its sum.
  // If this is not 0, the stream's next kernel never starts before the results are written. Set it
  // if that may be a programmatic dependent launch which omits its wait.
  int late_next_kernel;
} truesum_call;

// Runs any collective on any type, whatever TRUESUM_TYPES is, and otherwise as the two above do.
// Buffers are aligned to one element. A scaled sum is the exact sum of each rank's elements times
// that rank's scalar, rounded once.
truesum_status truesum_run(truesum_team* team, const truesum_call* call, void* stream);

// The team's first failure, which is sticky, or TRUESUM_SUCCESS. On a GPU, ask after synchronising
// the stream. A peer that has timed out or was aborted is a failure even if this rank's own call
// went on to complete. Safe from any thread.
truesum_status truesum_team_status(truesum_team* team);

// Makes this rank's waiting and future calls give up with TRUESUM_ABORTED. Safe from any thread.
truesum_status truesum_team_abort(truesum_team* team);

// Waits for this rank's calls, then frees the team and its buffers. Not collective. NULL is fine.
// A team that has pinned host memory for its route, as on PCIe machines, waits for the whole GPU.
truesum_status truesum_team_destroy(truesum_team* team);

// Collective, with the same `bytes` everywhere. Allocates memory that the team's ranks reach
// directly, so that large calls on it skip the copy through scratch. A call that uses such memory
// must use the same buffer, at the same offset, on every rank. A team without peer memory gets
// ordinary memory.
truesum_status truesum_buffer_alloc(truesum_team* team, size_t bytes, void** buffer);

// Waits for this rank's calls, then frees the buffer. Not collective.
truesum_status truesum_buffer_free(truesum_team* team, void* buffer);

// Names the algorithm that such a bf16 call on ordinary memory takes, as in the counters below.
// `count` is the call's count or recv_count.
truesum_status truesum_team_algorithm(truesum_team* team, truesum_collective collective,
                                      size_t count, const char** name);

// Reads one of this process's counters: "calls.X" or "bytes.X", where X is one of
//   taken                                 calls that truesum computed (a graph's calls count once)
//   all_reduce, reduce_scatter, reduce    the same calls by collective
//   bf16, fp16, fp32, fp8_e4m3, fp8_e5m2  the same calls by type, under any name of TRUESUM_TYPES
//   one_shot, two_shot, pipeline, direct, atomic_native, atomic_cas, exchange, chunked, node_sums,
//   compact, copy, fused_norm             the same calls by algorithm
//   specialised, generic                  the same calls by tier of kernels
//   forwarded, audited                    reductions of TRUESUM_TYPES that NCCL computed; those of
//                                         them sampled
//   not_chosen                            sums that NCCL computed as TRUESUM_TYPES lacks their type
//   overflow                              messages between nodes that were too short; their
//                                         bytes are those that went over TCP instead
// or "bytes.sent" and "bytes.sent_between_nodes" (data handed to NCCL as the transport), or
// "bytes.scratch" (held now).
truesum_status truesum_counter(const char* name, uint64_t* value);

// Reads the settings as truesum_team_create would, with `settings` as in truesum_options, and gives
// TRUESUM_INVALID_SETTING if one is bad. Otherwise `*resolved`, unless `resolved` is NULL, gets
// lines of NAME=value for TRUESUM_MODE, TRUESUM_TYPES, TRUESUM_SUMMARY and TRUESUM_INVARIANT, with
// defaults applied. They are valid until this thread asks again. Variables that are set after this
// call still apply.
truesum_status truesum_check_settings(const char* const* settings, const char** resolved);

// What truesum does with each case whose type is among TRUESUM_TYPES, as tab-separated
// lines under a line of column names: collective, op, type, mode, capability, topology, route,
// reason.
const char* truesum_support_table(void);

// Which route this process's latest team or communicator of several ranks has taken, why, and over
// which links; or "" if none has a route yet. It is for people to read, and valid until this thread
// asks again.
const char* truesum_last_route(void);

// The cause of this thread's latest failure; valid until its next one.
const char* truesum_last_error(void);

// "MAJOR.MINOR.PATCH".
const char* truesum_version(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)

#endif  // TRUESUM_PLUGIN_TRUESUM_H_
