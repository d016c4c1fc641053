// Handlers for the functions that create communicators and their ids. Each rank makes itself known
// before NCCL starts, and meets the others once NCCL is done; see comm/rendezvous.h.

#ifndef TRUESUM_PLUGIN_NCCL_CALLS_CREATION_H_
#define TRUESUM_PLUGIN_NCCL_CALLS_CREATION_H_

#include "plugin/nccl/library/library.h"

namespace truesum::nccl {

ncclResult_t SetEncryption(const Library& nccl, decltype(&ncclSetEncryption) real,
                           const EncryptionConfig* config);
ncclResult_t GetUniqueId(const Library& nccl, decltype(&ncclGetUniqueId) real, ncclUniqueId* id);
ncclResult_t GetIdForGrowth(const Library& nccl, decltype(&ncclCommGetUniqueId) real,
                            ncclComm_t handle, ncclUniqueId* id);

ncclResult_t InitRank(const Library& nccl, decltype(&ncclCommInitRank) real, ncclComm_t* out,
                      int ranks, const ncclUniqueId& id, int rank);
ncclResult_t InitRankConfig(const Library& nccl, decltype(&ncclCommInitRankConfig) real,
                            ncclComm_t* out, int ranks, const ncclUniqueId& id, int rank,
                            ncclConfig_t* config);
ncclResult_t InitRankScalable(const Library& nccl, decltype(&ncclCommInitRankScalable) real,
                              ncclComm_t* out, int ranks, int rank, int id_count, ncclUniqueId* ids,
                              ncclConfig_t* config);
ncclResult_t InitAll(const Library& nccl, decltype(&ncclCommInitAll) real, ncclComm_t* out,
                     int count, const int* devices);
ncclResult_t Split(const Library& nccl, decltype(&ncclCommSplit) real, ncclComm_t handle, int color,
                   int key, ncclComm_t* out, ncclConfig_t* config);
ncclResult_t Shrink(const Library& nccl, decltype(&ncclCommShrink) real, ncclComm_t handle,
                    int* excluded, int count, ncclComm_t* out, ncclConfig_t* config, int flags);
ncclResult_t Grow(const Library& nccl, decltype(&ncclCommGrow) real, ncclComm_t handle, int ranks,
                  const ncclUniqueId* id, int rank, ncclComm_t* out, ncclConfig_t* config);

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_CALLS_CREATION_H_
