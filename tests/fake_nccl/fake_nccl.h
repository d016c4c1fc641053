// A test double of NCCL on host memory: what it offers beyond nccl.h.
//
// Ranks are processes or threads of one machine. Streams are ignored: work is complete when NCCL
// would have enqueued it. Where NCCL would hang or corrupt data, such as on ranks that disagree on
// a call or on a lost peer, the double returns an error. A send ends only once it is received.
//
// FAKE_NCCL_VERSION and FAKE_NCCL_DEVICE change the version and the CUDA device that it reports.
// With FAKE_NCCL_SILENT set it waits for a lost peer until it is aborted, as over InfiniBand.

#ifndef TRUESUM_TESTS_FAKE_NCCL_FAKE_NCCL_H_
#define TRUESUM_TESTS_FAKE_NCCL_FAKE_NCCL_H_

#include <cstdint>

#include "nccl.h"

extern "C" {

// How often this process has entered `function`, such as "ncclAllReduce", under either of its
// names.
uint64_t FakeNcclCalls(const char* function);

// Makes one call of `function` on this thread fail with `result`, after `skip` good ones. With
// ncclSuccess, that call does nothing.
void FakeNcclFail(const char* function, int skip, ncclResult_t result);

// Holds such a call up instead.
void FakeNcclDelay(const char* function, int skip, int milliseconds);

// Makes this thread's next communicator come up without its peers, so that it can be of any size.
void FakeNcclSkipNextRendezvous();

// NCCL's functions that the pinned nccl.h does not declare. A collective's config is a
// ncclCollConfig_t.
ncclResult_t ncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const void* config);
ncclResult_t ncclReduceScatterConfig(const void* send, void* recv, size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const void* config);
ncclResult_t ncclSetEncryption(const void* config);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void** pointer);
}

namespace fake_nccl {

// The layout of NCCL 2.32's ncclCollConfig_t, with its initializer's values.
struct CollectiveConfig {
  size_t size = sizeof(CollectiveConfig);
  unsigned magic = NCCL_API_MAGIC;
  unsigned version = NCCL_VERSION(2, 32, 3);
  void* extensions = nullptr;
  int min_ctas = NCCL_CONFIG_UNDEF_INT;
  int max_ctas = NCCL_CONFIG_UNDEF_INT;
  int nvls_ctas = NCCL_CONFIG_UNDEF_INT;
  int cluster_size = NCCL_CONFIG_UNDEF_INT;
  const char* algorithms = nullptr;
  int force_algorithms = 1;
  int cta_policy = NCCL_CONFIG_UNDEF_INT;
  uint64_t profiler_tag = 0;
  cudaEvent_t launch_event = nullptr;
};

// The layout of what ncclSetEncryption takes.
struct EncryptionConfig {
  size_t size = sizeof(EncryptionConfig);
  unsigned magic = NCCL_API_MAGIC;
  unsigned version = NCCL_VERSION(2, 32, 3);
  int mode = 1;
  const char* key = "key";
};

}  // namespace fake_nccl

#endif  // TRUESUM_TESTS_FAKE_NCCL_FAKE_NCCL_H_
